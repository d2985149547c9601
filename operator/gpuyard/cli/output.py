"""Prints rows as a table, JSON or CSV. What users wrote stays text: never markup, an escape or a formula."""

import csv
import json
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer

Row = Mapping[str, Any]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


OutputOption = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print.")]


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would obey or hide spelled out, such as `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=2, default=str) + "\n")


def print_rows(
    rows: Iterable[Row],
    columns: Sequence[str],
    output: Format = Format.TABLE,
    *,
    empty: str = "",
    wide: Collection[str] = (),
) -> None:
    """JSON has every key of the rows, CSV has `columns`, and a table those of them that are not `wide`.

    With no rows, a table is replaced by `empty`, on standard error.
    """
    rows = list(rows)
    if output is Format.JSON:
        print_json(rows)
    elif output is Format.CSV:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([_csv_cell(row.get(column)) for column in columns] for row in rows)
    elif rows or not empty:
        _print_table(rows, [column for column in columns if column not in wide])
    else:
        typer.echo(printable(empty), err=True)


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return "" if value is None else printable(str(value))


def _figure(value: float) -> str:
    """A part of a GPU may need a third digit."""
    return f"{value:.{3 if value == round(value, 3) != round(value, 2) else 2}f}"


def _csv_cell(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first."""
    text = _text(value)
    formula = not isinstance(value, int | float) and text.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + text if formula else text


def _print_table(rows: Sequence[Row], columns: Sequence[str]) -> None:
    """One line a row, as kubectl prints: nothing is cut or wrapped, so that grep finds it."""
    from rich.cells import cell_len

    lines = [[column.replace("_", " ").upper() for column in columns]]
    for row in rows:
        values = map(row.get, columns)
        lines.append(
            [_figure(value) if isinstance(value, float) else _text(value) or "-" for value in values]
        )
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
    numeric = [any(type(row.get(column)) in (int, float) for row in rows) for column in columns]
    for number, line in enumerate(lines):
        cells = []
        for cell, width, right in zip(line, widths, numeric, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if right else cell + padding)
        typer.secho("  ".join(cells).rstrip(), bold=True if number == 0 else None)


def note(text: str) -> None:
    typer.echo(printable(text), err=True)
