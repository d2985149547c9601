"""What a benchmark is given and what it yields, and how that is printed."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


@dataclass(frozen=True)
class Options:
    philly: Path | None = None
    """A directory with the Philly trace's jobs.csv and teams.csv."""
    quick: float = 1
    """The fraction of their full size at which the control-plane benchmarks run."""

    openb: Path | None = None
    """A directory with Alibaba's nodes.csv and pods.csv."""

    def sized(self, full: int) -> int:
        return max(1, round(full * self.quick))


class Skipped(Exception):
    """The benchmark can't run here; the text says what it needs."""


@dataclass(frozen=True)
class Figure:
    """A measurement. With no bound it has no target, and is only shown."""

    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    baseline: str = ""
    """What it is compared with, measured in the same run."""

    @property
    def missed(self) -> bool:
        above = self.at_least is None or self.value >= self.at_least
        return not (above and (self.at_most is None or self.value <= self.at_most))

    @property
    def target(self) -> str:
        bounds = ((">=", self.at_least), ("<=", self.at_most))
        return ", ".join(f"{sign} {show(bound, self.unit)}" for sign, bound in bounds if bound is not None)


def show(value: float, unit: str = "") -> str:
    digits = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return digits + (unit if unit in ("", "%") else f" {unit}")


def print_figures(console: Console, figures: Iterable[Figure]) -> None:
    table = Table("Figure", "Value", "Target", "Baseline, same run", "", box=box.SIMPLE_HEAD)
    for figure in figures:
        verdict = (
            Text("MISSED", "bold red") if figure.missed else Text("met" if figure.target else "", "green")
        )
        cells = (figure.name, show(figure.value, figure.unit), figure.target, figure.baseline)
        table.add_row(*map(Text, cells), verdict)
    console.print(table)
