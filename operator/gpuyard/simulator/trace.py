"""Reads a trace: a CSV file of jobs, however a spreadsheet or a script has saved it."""

import codecs
import csv
import difflib
import io
import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuyard.api.units import millis
from gpuyard.simulator import InputError

REQUIRED = ("team", "submit_s", "gpus", "duration_s")
MAX_BYTES = 64 * 2**20
MAX_LINE = 10_000
MAX_ROWS = 500_000
_STRAY_BYTES = "gpuyard-windows-1252"
_SEPARATORS = ",;\t|"
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u2019])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_LARGEST = 1e11


@dataclass(frozen=True, slots=True)
class Row:
    """One job. An empty or None field is left to its team's defaults."""

    line: int
    team: str
    submit_s: float
    gpus: int
    duration_s: float
    replicas: int = 1
    min_replicas: int | None = None
    priority: int | None = None
    scheduling_class: str = ""
    portability: float | None = None
    flavor: str = ""
    topology: str = ""
    reservation: str = ""
    time_limit_s: float | None = None
    user: str = ""
    name: str = ""
    cpu: str = ""
    memory: str = ""


@dataclass(frozen=True)
class Trace:
    file: str
    rows: list[Row]
    notes: tuple[str, ...] = ()
    """What was in the file and is not used."""


def _number(text: str, separator: str) -> float:
    text = re.sub(r"\s", " ", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped and grouped[1] in ".," and not grouped[2] and not grouped[3]:
        # One mark before three digits: only a file's separator hints at what the mark means.
        if separator == ";" or (grouped[1] == "," and separator != ","):
            raise ValueError("may have a decimal mark or a thousands separator; save it without grouping")
        grouped = grouped if grouped[1] == "," else None
    plain = (text.replace(grouped[1], "") if grouped else text).replace(",", ".")
    if not _PLAIN.fullmatch(plain):
        raise ValueError("must be a plain number, such as 8 or 3600")
    if abs(float(plain)) > _LARGEST:
        raise ValueError("is too large; times are in seconds")
    return float(plain)


def _whole(least: int) -> Callable[[str, str], int]:
    def read(text: str, separator: str) -> int:
        number = _number(text, separator)
        if not number.is_integer() or number < least:
            raise ValueError(f"must be a whole number, {least} or more")
        return int(number)

    return read


def _seconds(text: str, separator: str) -> float:
    if (number := _number(text.removesuffix("s").rstrip(), separator)) < 0:
        raise ValueError("must not be negative")
    return number


def _limit(text: str, separator: str) -> float:
    if (number := _number(text.removesuffix("s").rstrip(), separator)) <= 0:
        raise ValueError("must be above 0; leave it empty for no limit")
    return number


def _quantity(text: str, separator: str) -> str:
    number, unit = re.split(r"\s*(?=[A-Za-z]*$)", text, maxsplit=1)
    try:
        quantity = f"{_number(number, separator):f}{unit}" if re.search(r"[^\d.]", number) else number + unit
        if millis(quantity) >= 0:
            return quantity
    except ValueError:
        pass
    raise ValueError("must be a Kubernetes quantity, such as 8, 500m or 64Gi")


_COLUMNS: dict[str, Callable[[str, str], Any]] = {
    "team": lambda text, _: text.lower(),
    "submit_s": _seconds,
    "gpus": _whole(0),
    "duration_s": _seconds,
    "replicas": _whole(1),
    "min_replicas": _whole(1),
    "priority": _whole(-1),
    "scheduling_class": lambda text, _: text.capitalize(),
    "portability": _number,
    "flavor": lambda text, _: text.lower(),
    "topology": lambda text, _: text.lower(),
    "reservation": lambda text, _: text.lower(),
    "time_limit_s": _limit,
    "user": lambda text, _: text,
    "name": lambda text, _: text,
    "cpu": _quantity,
    "memory": _quantity,
}
_SPELLINGS = {name.replace("_", ""): name for name in _COLUMNS}


def read_trace(path: str | Path) -> Trace:
    """Raises InputError."""
    try:
        with Path(path).open("rb") as stream:
            return parse_trace(stream.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def parse_trace(data: bytes, file: str = "<trace>") -> Trace:
    lines = _lines(data, file)
    start, separator, titles = _find_header(lines, file)
    columns = [_column(title) for title in titles]
    if twice := [name for name in _COLUMNS if columns.count(name) > 1]:
        raise InputError(f"{file}:{start + 1}: the column {twice[0]} is there twice")
    notes = _blank_comments(lines, start + 1, separator, columns, file)
    rows = []
    for line, cells in _records(lines, start + 1, separator, file):
        if cells[: len(titles)] != titles:
            rows.append(_row(line, cells, columns, titles, separator, file))
    if not rows:
        raise InputError(f"{file}: has no jobs below its header")
    unused = [title for title, name in zip(titles, columns, strict=True) if title and not name]
    notes += [f"{file}: the column {title!r} is not used{_hint(title)}" for title in unused]
    return Trace(file, rows, tuple(notes))


def _lines(data: bytes, file: str) -> list[str]:
    if len(data) > MAX_BYTES:
        raise InputError(f"{file}: is larger than {MAX_BYTES // 2**20} MiB; replay a part of it")
    text, lines = _decode(data, file), []
    if max(text.count("\n"), text.count("\r")) > MAX_ROWS + 1:
        raise InputError(f"{file}: has more than {MAX_ROWS:,} rows; replay a part of it")
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if len(line.rstrip("\n")) > MAX_LINE:
            raise InputError(f"{file}:{number}: is longer than {MAX_LINE:,} characters; a row is one job")
        lines.append(unicodedata.normalize("NFC", line))
    return lines


def _blank_comments(lines: list[str], start: int, separator: str, columns: list[str], file: str) -> list[str]:
    """A row whose first cell is free text, such as the name `#12`, is a job and no comment."""
    jobs = []
    for index in range(start, len(lines)):
        if lines[index].lstrip().startswith(("#", "```")):
            if len([cell for cell in lines[index].split(separator) if cell.strip()]) >= len(REQUIRED):
                if columns[0] in ("", "name", "user"):
                    continue
                jobs.append(index + 1)
            lines[index] = "\n"
    return [f"{file}:{jobs[0]}: rows that begin with # are left out: {len(jobs)} of them"] if jobs else []


def _decode(data: bytes, file: str) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InputError(f"{file}: is a workbook or an archive; save it as plain CSV")
    try:
        text = data.decode(json.detect_encoding(data), _STRAY_BYTES)
    except UnicodeDecodeError:
        raise InputError(f"{file}: is not text in a known encoding; save it as CSV UTF-8") from None
    return re.sub("[\ufeff\u200b]", "", text).rstrip("\x1a\0")


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """charset-normalizer would guess one encoding for the file: it read a mixed one's `José` as `JosÃĐ`."""
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(_STRAY_BYTES, _as_windows_1252)


def _column(title: str) -> str:
    return _SPELLINGS.get(re.sub(r"[\W_]", "", title.lower()), "")


def _hint(title: str) -> str:
    near = difflib.get_close_matches(title.lower(), _COLUMNS, n=1, cutoff=0.75)
    return f"; is it {near[0]}?" if near else ""


def _find_header(lines: list[str], file: str) -> tuple[int, str, list[str]]:
    """The line, among the first, and the separator that give the most required columns."""
    candidates = [
        (index, separator, [cell.strip() for cell in cells])
        for index, line in enumerate(lines[:50])
        for separator in _SEPARATORS
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]

    def missing(titles: list[str]) -> list[str]:
        return [name for name in REQUIRED if name not in map(_column, titles)]

    index, separator, titles = min(candidates, key=lambda c: len(missing(c[2])), default=(0, ",", []))
    if absent := missing(titles):
        raise InputError(
            f"{file}:{index + 1}: the header lacks {', '.join(absent)}; a trace begins {','.join(REQUIRED)}"
        )
    return index, separator, titles


def _records(lines: list[str], start: int, separator: str, file: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    line = start + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cell.count("\n") and cell.count(separator) >= len(REQUIRED) - 1 for cell in cells):
                raise csv.Error("a quote is not closed")
            if any(cells):
                yield line, [re.sub(r'^="(.*)"$|^\'(.*)', r"\1\2", cell) for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}:{line}: is not valid CSV: {error}") from None


def _row(
    line: int, cells: list[str], columns: list[str], titles: list[str], separator: str, file: str
) -> Row:
    width = max(index for index, title in enumerate(titles) if title) + 1
    if any(cells[width:]):
        raise InputError(f"{file}:{line}: has {len(cells)} values, but the header has {width} columns")
    fields = {}
    for name, text in zip(columns, cells, strict=False):
        if name and text:
            try:
                fields[name] = _COLUMNS[name](text, separator)
            except ValueError as error:
                raise InputError(f"{file}:{line}: {name} {text[:40]!r} {error}") from None
    if absent := [name for name in REQUIRED if name not in fields]:
        raise InputError(f"{file}:{line}: has no {', '.join(absent)}; every row below the header is a job")
    return Row(line, **fields)
