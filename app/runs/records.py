"""Store outputs by their keys, so that a failure loses none and no other file is replaced.

An output is a set of files and a record, `state/<name>.json`. It is written under
`state/versions/<name>/<key>/` and moved into place when whole. One that is out of date, or no longer asked
for, is moved back there and returns when its key is asked for again.
"""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from embercube.cube.errors import InputError
from embercube.runs.freshness import RULES, Target, rule_of, settings_key
from embercube.runs.output import VERSIONS, Output
from embercube.study.file import Study

RECORD = "record.json"
GROUPS = ("samples", "results", "maps", "atlas", "areas", "zones", "pages", "backtests")
"""The folders of records under `state/`. Beside them lie those of `report` and `stac`."""
FIRE_GROUPS = ("samples", "maps", "atlas")
"""Those whose records are named after a fire's slug."""
NOTE = "OUTDATED.txt"
NOTE_TEXT = (
    "The study's fires, settings or data, or the method, have changed since this map was made. It is kept as "
    "it was.\nTo bring it up to date, repeat the `embercube map --area` command that made it.\n"
)


@dataclass(frozen=True)
class Record:
    """What made an output, its files with their sizes, and `facts` that its step wants back on a rerun."""

    kind: str
    key: str
    settings: str
    upstream: dict[str, str]
    files: dict[str, int | None]
    facts: Any = None
    whole: bool = True
    """False if part of the work failed, so that the next run does it again."""
    downloaded: bool = False
    """Whether it is the only product of a download, which is kept when another output takes its place."""

    @property
    def state(self) -> str:
        """What an output that is made from this one remembers of it."""
        return self.key if self.whole else f"{self.key} in part"


@dataclass
class Records:
    """The records of an output that the caller holds.

    Attributes
    ----------
    expected
        By name, keys that are known without any work: `fires`, `credits` and each fire's sample.
    inputs
        Addresses of the run's input files, which are never replaced or moved.
    """

    output: Output
    study: Study | None = None
    expected: dict[str, str] = field(default_factory=dict)
    inputs: set[str] = field(default_factory=set)
    _asked: dict[str, bool] = field(default_factory=dict)
    """For each output that this run asked for, whether it is now in place."""
    _unwanted: set[str] = field(default_factory=set)
    _settings: dict[str, str | None] = field(default_factory=dict)
    """By kind, the fingerprint of the study's settings, which no step changes."""

    @cached_property
    def stored(self) -> dict[str, Record]:
        """The outputs that are in place, by name."""
        state = self.output / "state"
        names = [
            f"{group}/{file.removesuffix('.json')}" for group in GROUPS for file in (state / group).files()
        ]
        names += ["report", "stac"]
        found = state.each(lambda name: _read(self.output, f"state/{name}.json"), names)
        return {name: record for name, record in zip(names, found, strict=True) if record}

    def names(self, group: str) -> list[str]:
        return sorted(name for name in self.stored if name.startswith(f"{group}/"))

    def target(self, kind: str, name: str, upstream: Iterable[str] = (), **inputs: Any) -> Target:
        """Describe an output that is made from the named ones as they now are."""
        keys = {other: self.expected.get(other) or self.stored[other].state for other in upstream}
        return Target.of(kind, name, self.study, keys, **inputs)

    def draft(self, target: Target) -> Output:
        """Return the folder in which to write an output's files, under the paths that they are to have."""
        return self._version(target.name, target.key)

    def _version(self, name: str, key: str) -> Output:
        return Output(self.output / f"{VERSIONS}/{name}/{key}")

    def holds(self, target: Target) -> bool:
        """Tell whether an output is in place, and whole."""
        record = self.stored.get(target.name)
        if record is None or record.state != target.key:
            return False
        return all(self.output.size(path) == size for path, size in record.files.items())

    def reuse(self, target: Target) -> Record | None:
        """Return the record of an output that needs no work, after bringing it back into place if need be."""
        name, draft = target.name, self.draft(target)
        self._asked[name] = False
        if not self.holds(target):
            record = _read(draft, RECORD)
            if record is None or not record.whole:
                return None
            for path, size in record.files.items():
                # A move that was cut short has put some of the files in place.
                moved = name in self.stored and not self.stored[name].key and self.output.size(path) == size
                if draft.size(path) != size and not moved:
                    return None
            self._install(name, record)
        record = replace(self.stored[name], settings=target.settings, upstream=target.upstream)
        if record != self.stored[name]:
            self.write(name, record)
        self._asked[name] = True
        return record

    def require_free(self, name: str, files: Iterable[str]) -> None:
        """Refuse to put an output's files over the run's inputs, or over any that are not its own."""
        own = self.stored[name].files if name in self.stored else {}
        for path in files:
            file = self.output / path
            if file.address in self.inputs:
                raise InputError(
                    f"{file} is an input of this run, which would replace it. Move it elsewhere."
                )
            if path not in own and file.exists():
                raise InputError(
                    f"{file} was not written by embercube, which would replace it. Move or rename it."
                )

    def store(self, target: Target, files: Iterable[str], facts: Any = None, **flags: bool) -> Record:
        """Record that the draft holds these files, without putting them in place. `flags` are `Record`'s."""
        draft, paths = self.draft(target), list(files)
        sizes = dict(zip(paths, draft.root.each(draft.size, paths), strict=True))
        facts = json.loads(json.dumps(facts, default=str))
        record = Record(target.kind, target.key, target.settings, target.upstream, sizes, facts, **flags)
        draft.write_json(RECORD, vars(record), indent=None)
        return record

    def may_replace(self, name: str, whole: bool) -> bool:
        """Tell whether a successor may take an output's place: a partial one replaces no whole one."""
        return whole or name not in self.stored or not self.stored[name].whole

    def commit(self, target: Target, files: Iterable[str], facts: Any = None, **flags: bool) -> None:
        """Put the draft's files in place of the output's earlier ones, if they `may_replace` them."""
        self._asked[target.name] = False
        if self.may_replace(target.name, flags.get("whole", True)):
            self._install(target.name, self.store(target, files, facts, **flags))
            self._asked[target.name] = True

    def _install(self, name: str, record: Record) -> None:
        self.require_free(name, record.files)
        output, draft, old = self.output, self._version(name, record.key), self.stored.get(name)
        if old and old.key not in ("", record.key) and old.downloaded:
            self.move_aside(name)
        earlier = self.stored[name].files if name in self.stored else {}
        # All the files are claimed first, so that none is left without an owner if the run dies here.
        self.write(name, replace(record, key="", files=dict.fromkeys([*earlier, *record.files]), whole=False))
        _move(draft, output, record.files)
        output.root.each(lambda path: (output / path).delete(), earlier.keys() - record.files.keys())
        (draft / RECORD).move(output / f"state/{name}.json")
        self.stored[name] = record
        versions = output / f"{VERSIONS}/{name}"
        keys = {path.partition("/")[0] for path in versions.files()}
        kept = {
            key for key in keys if (other := _read(self._version(name, key), RECORD)) and other.downloaded
        }
        for folder in [versions / key for key in (keys | {record.key}) - kept] if kept else [versions]:
            folder.delete_folder()

    def write(self, name: str, record: Record) -> None:
        self.output.write_json(f"state/{name}.json", vars(record), indent=None)
        self.stored[name] = record

    def move_aside(self, name: str) -> None:
        """Move an output to the folder of its version."""
        record = self.stored[name]
        if record.files:
            aside = self._version(name, record.key or "unfinished")
            aside.write_json(RECORD, vars(record), indent=None)
            self.write(name, replace(record, key="", whole=False))
            _move(self.output, aside, record.files)
        (self.output / f"state/{name}.json").delete()
        del self.stored[name]

    def release(self, names: Iterable[str]) -> None:
        """Note outputs that the study no longer asks for."""
        self._unwanted.update(names)

    def outdated(self) -> list[str]:
        """Return the outputs in place that the study no longer asks for, or would now make otherwise."""
        for kind in {record.kind for record in self.stored.values()} - self._settings.keys():
            rule = rule_of(kind)
            self._settings[kind] = settings_key(rule, self.study) if rule else None
        answers = {name: False for name, in_place in self._asked.items() if in_place}

        def has_changed(name: str, state: str) -> bool:
            if name in self.expected:
                return self.expected[name] != state
            if name in ("fires", "credits"):
                return False  # This run did not get as far as knowing them.
            return name not in self.stored or self.stored[name].state != state or is_outdated(name)

        def is_outdated(name: str) -> bool:
            if name not in answers:
                record = self.stored[name]
                is_known = name.startswith("samples/") and "fires" in self.expected
                answers[name] = (
                    name in self._unwanted
                    or name in self._asked
                    or not record.key
                    or record.settings != self._settings[record.kind]
                    or (is_known and self.expected.get(name) != record.key)
                    or any(has_changed(*pair) for pair in record.upstream.items())
                )
            return answers[name]

        return [name for name in sorted(self.stored) if is_outdated(name)]

    def current(self) -> dict[str, Record]:
        """Return the records of the outputs in place that still hold."""
        outdated = set(self.outdated())
        return {name: record for name, record in self.stored.items() if name not in outdated}

    def set_aside(self, failed: Iterable[str] = ()) -> list[str]:
        """Move the outdated outputs to their versions' folders, and return their names.

        Named outputs stay, as do inputs, outputs whose successor failed, and those of the `failed` slugs.
        """
        staying = {f"{group}/{slug}" for group in FIRE_GROUPS for slug in failed} | self._asked.keys()
        moved = []
        for name in self.outdated():
            record = self.stored[name]
            is_input = any((self.output / path).address in self.inputs for path in record.files)
            is_named = record.kind in RULES and RULES[record.kind].named
            if not (name in staying or is_input or is_named):
                self.move_aside(name)
                moved.append(name)
        return moved

    def note_area_maps(self, outdated: Collection[str]) -> None:
        """Put a note in the folder of each area map that is out of date, and take it from the others."""
        for name in self.names("areas"):
            folder = self.output / f"maps/{name.removeprefix('areas/')}"
            if name not in outdated:
                (folder / NOTE).delete()
            elif (folder / "map.json").exists() and not (folder / NOTE).exists():
                (folder / NOTE).write(NOTE_TEXT.encode())


def _read(folder: Output, path: str) -> Record | None:
    try:
        stored = folder.read_json(path)
    except (FileNotFoundError, ValueError):
        return None
    # The records of output format 1 have no kind or settings, and so count as out of date.
    return Record(**{"kind": "", "settings": "", "upstream": {}} | stored | {"key": stored["key"] or ""})


def _move(origin: Output, target: Output, paths: Iterable[str]) -> None:
    """Move those of some files that are still there."""

    def move(path: str) -> None:
        if (origin / path).exists():
            (origin / path).move(target / path)

    origin.root.each(move, paths)
