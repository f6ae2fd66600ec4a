"""Why a part of an evaluation cannot go ahead."""


class Unsupported(ValueError):
    """The data is sound but cannot support this experiment. The message is the reason that is reported."""
