"""Take the fixed choices of a settings model, such as `role = "pair"`, in any letter case."""

from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel


def model_in(annotation: Any) -> type[BaseModel] | None:
    """Return the model that a field holds, alone or in a list."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(model_in, get_args(annotation))), None)


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def any_case(annotation: Any, value: Any) -> Any:
    """Return a model's input, or a field's, with each choice spelt as the model spells it."""
    if isinstance(value, str):
        return next((c for c in _choices(annotation) if c.lower() == value.strip().lower()), value)
    if isinstance(value, list):
        return [any_case(annotation, item) for item in value]
    if isinstance(value, Mapping) and (model := model_in(annotation)):
        fields = {key: field.annotation for key, field in model.model_fields.items()}
        return {key: any_case(fields.get(key), item) for key, item in value.items()}
    return value
