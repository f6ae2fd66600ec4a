"""Run the experiments on anyone's labelled table, without cubes."""

import io
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from embercube.analysis.protocol.sample import FireData
from embercube.analysis.protocol.settings import Settings
from embercube.analysis.protocol.table import labels, match_features, per_fire, pixel_table
from embercube.cluster.runner import Runner
from embercube.cube.crs import Crs, parse_crs
from embercube.cube.errors import InputError, nearest
from embercube.cube.fires.dates import read_dates
from embercube.cube.fires.schemas import find_column
from embercube.cube.grid import transformer
from embercube.cube.missing import UNKNOWN
from embercube.cube.names import file_key, slug
from embercube.evaluation.reports import Evaluation
from embercube.evaluation.run import run_protocol
from embercube.reporting.about import About
from embercube.reporting.results import StudyResults
from embercube.result import Result
from embercube.runs.admission import require_same_machine
from embercube.runs.estimator_key import require_classifier
from embercube.runs.freshness import Target
from embercube.runs.output import Output
from embercube.runs.records import Records
from embercube.runs.small_jobs import FEW_ROWS, are_quick
from embercube.steps.evaluate import model_facts, problems, save, scratch_in
from embercube.steps.report import write_table_report
from embercube.tables.read import LAT, LON, X, Y, coordinate_columns, numeric_column, read_table
from embercube.zarr_store.location import Location, redact

ALIASES = {
    "fire": ("fire", "event", "fire_name", "fire_id", "event_name", "event_id"),
    "lon": LON,
    "lat": LAT,
    "burned": ("burned", "burnt", "label"),
    "block": ("block",),
    "date": ("date", "fire_date", "ignition_date", "fire_year"),
    "region": ("region",),
    "role": ("role",),
}
REQUIRED = ("fire", "lon", "lat", "burned")
ROLES = ("benchmark", "pair")
LONGEST_FIRE_DAYS = 300
BLOCK_M = 5000


def evaluate_table(
    table: pd.DataFrame | str | Path,
    features: Mapping[str, str | Sequence[str]],
    *,
    only: str | Iterable[str] | None = None,
    runner: Runner,
    out: str | Path | Output | None = None,
    estimator: Any | None = None,
    columns: Mapping[str, str] | None = None,
    categorical: Sequence[str] = (),
    block_m: float | None = None,
    date_order: str | None = None,
    crs: Crs = None,
    encoding: str | None = None,
    seed: int = 0,
    **settings: Any,
) -> Result:
    """Evaluate sets of a table's columns.

    Parameters
    ----------
    table
        A DataFrame, or a Parquet, CSV or Excel file, with `fire, lon, lat, burned` and optionally `block,
        date, region, role`.
    features
        For each descriptor, its column names or glob patterns.
    out
        A folder for `results/`, `report.html` and `figures/`. By default nothing is written.
    estimator
        A scikit-learn classifier to use in place of the probe.
    columns
        The table's own names for the columns above, such as `{"fire": "event", "burned": "y"}`.
    categorical
        Names or patterns of the features that hold classes. `worldcover_*` always does.
    block_m
        The side of the blocks, which then replace a `block` column. By default 5 km, if there is none.
    date_order
        "dmy" or "mdy", for dates such as 03/04/2021.
    crs, encoding
        The CRS of a table that has `x` and `y` in place of `lon` and `lat`; the encoding of a CSV file.
    settings
        Any key of a study's `[evaluate]` table.
    """
    options = Settings().with_options(only=only, **settings)
    if estimator is not None:
        require_classifier(estimator)
    origin = "" if isinstance(table, pd.DataFrame) else f"{Location.of(table)}: "
    frame = _load(table, columns or {}, encoding)
    with _errors_from(origin):
        roles = _roles(list(frame.columns), _with_axes(frame, columns or {}, crs))
        descriptors = match_features(features, list(frame.columns), roles)
        used = [name for names in descriptors.values() for name in names]
        classes = [name for name in used if name.startswith("worldcover_") and _whole(frame[name])]
        if len(categorical):
            classes += match_features({"categorical": categorical}, list(frame.columns), roles)["categorical"]
        if block_m is not None:
            roles.pop("block", None)
        if crs is not None:
            roles |= _add_lonlat(frame, roles, crs)
        pixels, found = pixel_table(
            frame, roles, descriptors, classes, BLOCK_M if block_m is None else block_m
        )
        _require_distinct(pixels["fire"].unique(), roles["fire"])
        facts = _facts(frame, pixels, roles, date_order)
    del frame

    inputs = set() if isinstance(table, pd.DataFrame) else {Location.of(table).address}
    output = None if out is None else Output.of(out)
    if len(pixels) <= FEW_ROWS and are_quick(options.experiments, options.lightgbm, estimator):
        runner = runner.without_cluster()
    with _scratch(output, runner) as scratch, _errors_from(origin):
        fires = []
        for number, (name, rows) in enumerate(pixels.groupby("fire").indices.items()):
            data = pixels.take(rows).to_parquet(index=False, compression=None, use_dictionary=False)
            path = scratch / f"fire-{number}"
            path.write(data)
            own: dict[str, Any] = {fact: values.get(name) for fact, values in facts.items()}
            fires.append(FireData(str(name), slug(str(name)), partial(_read_rows, path), **own))
        del pixels, data
        keep = None if output is None else scratch / "kept"
        evaluation = run_protocol(
            fires, found, options, seed=seed, runner=runner, scratch=scratch, keep=keep, estimator=estimator
        )
        failed, side = problems(evaluation), None if "block" in roles else block_m or BLOCK_M
        results = StudyResults.of_table(evaluation.tables, found, options.reference, side)
        if output is not None:
            records = Records(output, inputs=inputs)
            _save(records, evaluation, scratch / "kept", estimator)
            about = About.of_table(_title(table), fires, results, options, seed, records, failed)
            failed = failed + write_table_report(records, runner, about, results)
    where, names = "" if output is None else str(output.root), [fire.name for fire in fires]
    return Result(where, names, {}, failed, False, evaluation.tables, meanings=results.meanings)


def _title(table: pd.DataFrame | str | Path) -> str:
    if isinstance(table, pd.DataFrame):
        return "A labelled table"
    return Path(str(Location.of(table)).partition("?")[0]).name


def _save(records: Records, evaluation: Evaluation, kept: Location, estimator: Any) -> None:
    """Replace the output's results. A table has no fingerprint, so no later run reuses them."""

    def target(name: str) -> Target:
        return Target.of(name, f"results/{name}", None, {}, samples=uuid.uuid4().hex, options=None)

    records.release(records.names("results"))
    targets = {name: target(name) for name in evaluation.reports}
    save(records, evaluation, targets, target("overview"), kept, model_facts(estimator))
    records.set_aside()


def _whole(column: pd.Series) -> bool:
    return not pd.api.types.is_numeric_dtype(column) or bool((column.dropna() % 1 == 0).all())


def _load(table: pd.DataFrame | str | Path, given: Mapping[str, str], encoding: str | None) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        # As numbers, the fires 2021.1 and 2021.10 would be one.
        names = [[given[role]] if role in given else ALIASES[role] for role in ("fire", "region")]
        table = read_table(table, text=chain(*names), encoding=encoding)
    frame = pd.DataFrame(table).rename(columns=str).reset_index(drop=True)
    if frame.columns.has_duplicates:
        raise InputError(f"The table has two columns named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def _with_axes(frame: pd.DataFrame, given: Mapping[str, str], crs: Crs) -> Mapping[str, str]:
    """Add the columns of x and y to those that the user names, if the table has its places in them."""
    others = frame.drop(columns=list(filter(None, (find_column(frame, name) for name in given.values()))))
    has_x_only = find_column(others, *X) and find_column(others, *Y) and not find_column(others, *LON)
    if {"lon", "lat"} & given.keys() or (crs is None and not has_x_only):
        return given
    x, y = coordinate_columns(others, crs, "The table")
    return {**given, "lon": x, "lat": y}


def _add_lonlat(frame: pd.DataFrame, roles: Mapping[str, str], crs: Crs) -> dict[str, str]:
    """Add the places in degrees to a table, and return the new columns by role."""
    x, y = (numeric_column(frame, roles[role], "The table") for role in ("lon", "lat"))
    names = {role: f"{roles[role]} in degrees" for role in ("lon", "lat")}
    frame[names["lon"]], frame[names["lat"]] = transformer(parse_crs(crs).srs, 4326).transform(x, y)
    return names


def _roles(names: list[str], given: Mapping[str, str]) -> dict[str, str]:
    """Return the table's column for each role that it fills."""
    for role in given.keys() - ALIASES.keys():
        raise InputError(f"columns has the key {role!r}. {nearest(role, ALIASES)}")
    taken = {find_column(names, name) for name in given.values()}
    roles = {}
    for role, aliases in ALIASES.items():
        if role in given:
            found = find_column(names, given[role])
        else:
            found = find_column([name for name in names if name not in taken], *aliases)
        if found is not None:
            roles[role] = found
        elif role in given or role in REQUIRED:
            wanted = given.get(role, role)
            raise InputError(
                f"The table has no column {wanted!r}. Name its {role} column with --{role}-column, or with "
                f"columns={{{role!r}: ...}} in Python. {nearest(wanted, names)}"
            )
    return roles


def _require_distinct(fires: Iterable[str], column: str) -> None:
    seen: dict[str, str] = {}
    for name in fires:
        if (first := seen.setdefault(file_key(name), name)) != name:
            raise InputError(
                f"Column {column!r} has both {first!r} and {name!r}. Spell them alike if they are one fire; "
                "if they are two, add the year or place to each name."
            )


def _fire_roles(column: pd.Series) -> pd.Series:
    written = labels(column)
    roles = written.str.lower()
    roles = roles.mask(roles.isin(UNKNOWN), "")
    for row in np.flatnonzero(~roles.isin(["", *ROLES]))[:1]:
        raise InputError(
            f"Column {column.name!r}, data row {row + 1}: {written[row]!r} is not a role. "
            f"{nearest(written[row], ROLES)} Leave it blank for a fire without one, or rename the column "
            "if it means something else."
        )
    return roles


def _facts(
    frame: pd.DataFrame, pixels: pd.DataFrame, roles: Mapping[str, str], date_order: str | None
) -> dict[str, dict[str, Any]]:
    """Return the `date`, `region` and `role` of the fires that have one."""
    facts: dict[str, dict[str, Any]] = {}
    if "region" in roles:
        facts["region"] = per_fire(pixels["fire"], frame[roles["region"]])
    if "role" in roles:
        facts["role"] = per_fire(pixels["fire"], _fire_roles(frame[roles["role"]]))
    if "date" in roles:
        date_order = date_order and date_order.lower()
        if date_order not in (None, "dmy", "mdy"):
            raise InputError(f'date_order is {date_order!r}; give "dmy" or "mdy".')
        column = frame[roles["date"]]
        written = labels(column)
        # A year alone stands for its first day.
        dated = written.str.replace(r"^(\d{4})$", r"\1-01-01", regex=True)
        days, reasons = read_dates(dated, pixels[["lon", "lat"]].to_numpy(), date_order)
        for row in np.flatnonzero(np.isnat(days) & (written != ""))[:1]:
            raise InputError(f"Column {column.name!r}, data row {row + 1}: {reasons[row]}.")
        facts["date"] = {}
        spans = pd.Series(days).groupby(pixels["fire"]).agg(["min", "max"]).dropna()
        for name, first, last in spans.itertuples():
            if (last - first).days > LONGEST_FIRE_DAYS:
                raise InputError(
                    f"Column {column.name!r} has both {first.date()} and {last.date()} for fire {name!r}. "
                    "Give separate fires separate names, and each its ignition date."
                )
            facts["date"][name] = first.date()
    return facts


@contextmanager
def _errors_from(origin: str) -> Iterator[None]:
    """Start each complaint about the table with the name of its file."""
    try:
        yield
    except InputError as error:
        raise InputError(redact(f"{origin}{error}")) from None


def _read_rows(path: Location) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(path.read()), use_threads=False)


@contextmanager
def _scratch(output: Output | None, runner: Runner) -> Iterator[Location]:
    """Yield a scratch folder that the workers share."""
    if output is not None:
        with output.claim():
            if "study" in output.manifest():
                raise InputError(f"{output.root} holds the results of a study. Choose another output folder.")
            with scratch_in(output) as scratch:
                yield scratch
    else:
        with tempfile.TemporaryDirectory(prefix="embercube-") as folder:
            require_same_machine(runner, folder)
            yield Location.of(folder)
