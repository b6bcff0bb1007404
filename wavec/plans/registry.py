"""CSV files, one for each stage and target, that say which configuration serves which problem."""

import csv
import io
import itertools
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from wavec.errors import Error, Location, Unsupported
from wavec.files import make_folder, write_atomically
from wavec.targets import TARGET_NAMES

VERSION = 1
ANY = "any"
AUTO = "auto"  # in a tuning column: the op's own estimate chooses
AUTO_VERSION = 2  # of the rows that may say so
NOTE = "note"  # an optional column of free text
BUILT_IN = Path(__file__).parents[1] / "kernels" / "registries"

FLAG = (0, 1)

Value = int | str
Key = Mapping[str, Any]

_SEPARATORS = ",;\t|"
_WHOLE_NUMBER = re.compile(r"(\d{1,12})(?:[.,]00?)?")  # three zeros could be a thousand
_FLAGS = {"false": 0, "true": 1}


class Column(NamedTuple):
    name: str
    choices: tuple[Value, ...] = ()  # the most usual first; with none, any positive whole number
    capacity: bool = False  # a row serves problems up to this size
    constant: str = ""  # the kernel's constant that a tuning column sets
    candidates: tuple[int, ...] = ()  # the values that `wavec tune` tries
    # For a row that says `any`: the sizes to look for its problems among, or the choices that each get one.
    usual: tuple[Value, ...] = ()


def tile_column(name: str, constant: str, *candidates: int) -> Column:
    return Column(name, constant=constant, candidates=candidates)


def waves_column(*candidates: int, name: str = "waves") -> Column:
    return Column(name, (1, 2, 4, 8, 16), constant="WAVES", candidates=candidates)


STAGES = Column("stages", (1, 2, 3, 4), constant="STAGES", candidates=(2, 3))
WORKGROUPS = Column("workgroups", candidates=(256, 304, 512, 1024))


@dataclass(frozen=True)
class Row:
    registry: "Registry"
    values: Mapping[str, Value]
    location: Location
    served: Mapping[str, Value] = field(default_factory=dict)  # the key of the problem that it was found for

    def __getitem__(self, column: str) -> int:
        return int(self.values[column])

    @property
    def constants(self) -> dict[str, int]:
        return {column.constant: self[column.name] for column in self.registry.tuning if column.constant}


@dataclass(frozen=True)
class Registry:
    """Key columns describe the problem and may hold `any`. Tuning columns configure the kernel."""

    name: str
    key: tuple[Column, ...]
    tuning: tuple[Column, ...]
    # Takes a key and a target. Gives the choices of each sample that has that key, or none if none can.
    samples: Callable[[Key, str], Sequence[Key]] | None = field(default=None, compare=False)
    estimates: bool = False  # whether its op can choose the tuning columns that say `auto`

    def path(self, target: str, folder: Path = BUILT_IN) -> Path:
        return folder / target / f"{self.name}.csv"

    def rows(self, target: str) -> tuple[Row, ...]:
        """The built-in rows, a bundle's and the user's, best first. On equal keys the later ones win."""
        return _merged_rows(self, target, os.environ.get("WAVEC_BUNDLE"), os.environ.get("WAVEC_REGISTRIES"))

    def find(self, target: str, key: Mapping[str, Value]) -> Row:
        """The row of least capacity that serves a problem, and among those the most specific."""
        rows: Sequence[Row] = self.rows(target)
        key = {column.name: key[column.name] for column in self.key}
        for column in self.key:
            wanted = key[column.name]
            rows = [row for row in rows if _serves(column, row.values[column.name], wanted)]
            if not rows:
                problem = ", ".join(f"{name}={value}" for name, value in key.items())
                raise Unsupported(f"no row of {target}/{self.name}.csv has the {column.name} for {problem}")
        return replace(rows[0], served=key)

    def usual_keys(self, row: Row, target: str) -> Iterator[dict[str, Value]]:
        """Keys that resolve to this very row, for building it ahead of time and for testing it."""
        is_open = {column: row.values[column.name] == ANY for column in self.key}
        values = [(c.choices or c.usual) if is_open[c] else (row.values[c.name],) for c in self.key]
        varied, seen = [c for c in self.key if is_open[c] and c.choices and c.usual], set[object]()
        for combination in itertools.product(*values):
            key = {column.name: value for column, value in zip(self.key, combination, strict=True)}
            variant = tuple(key[column.name] for column in varied)
            wanted = variant not in seen and (not seen or all(key[c.name] in c.usual for c in varied))
            if wanted and self.samples_for(key, target) and self.find(target, key).location == row.location:
                seen.add(variant)
                yield key

    def samples_for(self, key: Key, target: str) -> Sequence[Key]:
        return self.samples(key, target) if self.samples else [key]

    def changed(self, row: Row, changes: Mapping[str, Value]) -> Row:
        """A row with other values in some tuning columns, checked as a file's are."""
        cells = {name: str(value) for name, value in changes.items()}
        other = AUTO if self.estimates else None
        values = {c.name: _parse(c, cells, None, other) for c in self.tuning if c.name in cells}
        return replace(row, values={**row.values, **values})

    def read(self, path: Path) -> list[Row]:
        rows: dict[tuple[Value, ...], Row] = {}
        for location, cells in _records(path, ["version", *self._names()]):
            versions = (VERSION, AUTO_VERSION) if self.estimates else (VERSION,)
            other = AUTO if _parse(Column("version", versions), cells, location) == AUTO_VERSION else None
            values = {column.name: _parse(column, cells, location, ANY) for column in self.key}
            values |= {column.name: _parse(column, cells, location, other) for column in self.tuning}
            row = Row(self, values | ({NOTE: cells[NOTE]} if cells.get(NOTE) else {}), location)
            if (first := rows.setdefault(self.key_of(values), row)) is not row:
                raise Error(f"this row serves the same problems as line {first.location.line}", location)
        return list(rows.values())

    def write(self, path: Path, rows: Iterable[Mapping[str, Value]]) -> None:
        rows = [{"version": AUTO_VERSION if AUTO in row.values() else VERSION, **row} for row in rows]
        notes = [NOTE] if any(NOTE in row for row in rows) else []
        write_csv(path, ["version", *self._names(), *notes], rows)
        _merged_rows.cache_clear()

    def key_of(self, values: Mapping[str, Value]) -> tuple[Value, ...]:
        return tuple(values[column.name] for column in self.key)

    def _names(self) -> list[str]:
        return [column.name for column in (*self.key, *self.tuning)]


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    make_folder(path.parent)
    write_atomically(path, text.getvalue().encode())


@lru_cache(maxsize=256)
def _merged_rows(registry: Registry, target: str, bundle: str | None, folder: str | None) -> tuple[Row, ...]:
    if folder and not any((Path(folder) / name).is_dir() for name in TARGET_NAMES):
        raise Error(
            f"WAVEC_REGISTRIES is {folder}, which has no folder named after a target, such as {target}"
        )
    places = (BUILT_IN, bundle and Path(bundle) / "registries", folder)
    paths = [registry.path(target, Path(place)) for place in places if place]
    rows = {
        registry.key_of(row.values): row for path in paths if path.exists() for row in registry.read(path)
    }

    def rank(row: Row) -> tuple[float, ...]:
        """Does not depend on the order of the rows, so sorting a file changes nothing."""
        sizes = [row.values[column.name] for column in registry.key if column.capacity]
        vague = [row.values[column.name] == ANY for column in registry.key]
        return *(math.inf if size == ANY else int(size) for size in sizes), sum(vague), *vague

    return tuple(sorted(rows.values(), key=rank))


def _serves(column: Column, offered: Value, wanted: Value) -> bool:
    return offered == ANY or (int(offered) >= int(wanted) if column.capacity else offered == wanted)


def _parse(
    column: Column, cells: Mapping[str, str], location: Location | None, wildcard: str | None = None
) -> Value:
    text = cells.get(column.name, "").lower()
    number = _WHOLE_NUMBER.fullmatch(text)
    value = int(number[1]) if number else _FLAGS.get(text, text)
    valid = value in column.choices if column.choices else number and value != 0
    if valid or value == wildcard:
        return value
    allowed = [*map(str, column.choices or ["a positive whole number"]), *filter(None, [wildcard])]
    raise Error(f"{column.name} is {text!r}, but must be {' or '.join(allowed)}", location)


def _records(path: Path, names: Sequence[str]) -> Iterator[tuple[Location, dict[str, str]]]:
    """The rows below the header, by column name. Titles and empty rows mean nothing."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise Error(f"cannot read the registry: {error.strerror}", Location(str(path), 1)) from None
    tables = (_table(path, text, separator) for separator in _SEPARATORS)
    starts = (
        (table, i) for table in tables for i, (_, cells) in enumerate(table) if _is_header(cells, names)
    )
    table, start = next(starts, ([], 0))
    if not table:
        raise Error(f"expected a UTF-8 CSV file with the columns {', '.join(names)}", Location(str(path), 1))
    location, cells = table[start]
    header = [_column_name(cell) for cell in cells]
    for name in (*names, *header):
        if name not in ("", NOTE) and (header.count(name), names.count(name)) != (1, 1):
            fault = "is not known" if name not in names else "is repeated" if name in header else "is missing"
            raise Error(f"the column {name!r} {fault}; the columns are {', '.join(names)}", location)
    for location, cells in table[start + 1 :]:
        if stray := [cell for i, cell in enumerate(cells) if cell and not any(header[i : i + 1])]:
            raise Error(f"{stray[0]!r} is in no column", location)
        yield location, dict(zip(header, cells, strict=False))


def _table(path: Path, text: str, separator: str) -> list[tuple[Location, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(Location(str(path), reader.line_num), [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise Error(f"not a CSV file: {error}", Location(str(path), reader.line_num)) from None
    return [(location, cells) for location, cells in rows if any(cells)]


def _is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    return 2 * len(set(map(_column_name, cells)).intersection(names)) > len(names)


def _column_name(cell: str) -> str:
    name = re.sub(r"[\s-]+", "_", cell.lower())
    return NOTE if name.removesuffix("s") in (NOTE, "comment", "remark") else name
