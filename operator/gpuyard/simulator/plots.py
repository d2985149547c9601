"""The report's plots, as inline SVG. Every text that goes into one is escaped here."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import accumulate
from math import log10

from gpuyard.simulator import summary
from gpuyard.simulator.outcome import Fate, Outcome
from gpuyard.simulator.wording import span

_WIDTH, _HEIGHT, _LEFT, _TOP, _MARGIN = 860, 220, 60, 12, 30
_BINS = 215
_ROUND_TIMES = (
    1,
    10,
    60,
    300,
    900,
    3600,
    10800,
    21600,
    43200,
    86400,
    172800,
    432000,
    864000,
    2592000,
    31536000,
)
_COLOURS = "4477aa ee6677 228833 ccbb44 66ccee aa3377 ee7733 009988 332288 999933 882255 999999".split()  # noqa: SIM905

Point = tuple[float, float]
"""Across and up, each from 0 to 1."""


def colours(outcome: Outcome) -> dict[str, str]:
    return {team: "#" + _COLOURS[i % len(_COLOURS)] for i, team in enumerate(summary.by_team(outcome))}


def usage(outcome: Outcome) -> str:
    """Each team's part of the GPUs, stacked, over the window of the utilization."""
    end, colour = summary.window(outcome) or 1, colours(outcome)
    floor, shapes = [0.0] * _BINS, []
    for team, fates in summary.by_team(outcome).items():
        top = [low + gpus / outcome.cluster.gpus for low, gpus in zip(floor, _held(fates, end), strict=True)]
        points = _points(_steps(top) + _steps(floor)[::-1])
        shapes.append(
            f'<polygon points="{points}" fill="{colour[team]}"><title>{escape(team)}</title></polygon>'
        )
        floor = top
    step = next((step for step in _ROUND_TIMES if end / step <= 10), end / 5)
    ticks = {n * step / end: span(n * step) for n in range(int(end / step) + 1)}
    return _chart("GPUs in use over time, by team", shapes, ticks)


def wait_curves(outcome: Outcome) -> str:
    """For each team, the part of its jobs that waited no longer than each time."""
    longest, colour = max(3600, summary.figures(outcome.fates).max_wait_seconds), colours(outcome)

    def across(wait: float) -> float:
        return log10(1 + wait / 60) / log10(1 + longest / 60)

    shapes = []
    for team, fates in summary.by_team(outcome).items():
        if waits := summary.waits(fates):
            shapes.append(
                f'<polyline points="{_points(_cumulative(waits, across))}" fill="none" stroke-width="2" '
                f'stroke="{colour[team]}"><title>{escape(team)}</title></polyline>'
            )
    marks = (0, 60, 600, 3600, 21600, 86400, 604800, 2592000)
    return _chart("Jobs by wait", shapes, {across(wait): span(wait) for wait in marks if wait <= longest})


def mean_waits(outcome: Outcome) -> str:
    teams, colour = summary.by_team(outcome), colours(outcome)
    means = {
        team: summary.figures(fates).mean_wait_seconds
        for team, fates in teams.items()
        if summary.waits(fates)
    }
    left = min(480, 20 + 8 * max(map(len, means), default=0))
    scale, shapes = (_WIDTH - left) / (max(means.values(), default=0) or 1), []
    for row, (team, mean) in enumerate(means.items()):
        y, width = 24 * row, max(1, mean * scale)
        shapes += [
            _text(left - 8, y + 16, team, "end"),
            f'<rect x="{left}" y="{y + 3}" width="{width:.1f}" height="18" fill="{colour[team]}"/>',
            _text(left + width + 6, y + 16, span(mean), "start"),
        ]
    return _svg("Mean wait by team", shapes, 24 * len(means))


def _held(fates: Sequence[Fate], end: float) -> list[float]:
    """The mean GPUs held in each bin. A start or end changes its own bin partly, and later ones wholly."""
    changes = [0.0] * (_BINS + 2)
    for fate in fates:
        for stint in fate.stints:
            for time, gpus in ((stint.start, stint.gpus), (stint.end, -stint.gpus)):
                index, past = divmod(min(time / end, 1) * _BINS, 1)
                changes[int(index)] += gpus * (1 - past)
                changes[int(index) + 1] += gpus * past
    return list(accumulate(changes))[:_BINS]


def _steps(heights: Sequence[float]) -> list[Point]:
    return [((index + side) / _BINS, height) for index, height in enumerate(heights) for side in (0, 1)]


def _cumulative(waits: Sequence[float], across: Callable[[float], float]) -> list[Point]:
    reached = {round(across(wait), 3): count / len(waits) for count, wait in enumerate(waits, 1)}
    points = [(0.0, reached.get(0, 0.0))]
    for x, y in reached.items():
        points += [(x, points[-1][1]), (x, y)]
    return [*points, (1, 1)]


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{_LEFT + x * _WIDTH:.1f},{_TOP + (1 - y) * _HEIGHT:.1f}" for x, y in points)


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _chart(title: str, shapes: list[str], ticks: Mapping[float, str]) -> str:
    frame = []
    for part in (0, 0.25, 0.5, 0.75, 1):
        frame.append(f'<polyline class="grid" points="{_points([(0, part), (1, part)])}"/>')
        frame.append(_text(_LEFT - 8, _TOP + (1 - part) * _HEIGHT + 4, f"{part:.0%}", "end"))
    for x, label in ticks.items():
        frame.append(f'<polyline class="grid" points="{_points([(x, -0.02), (x, 1)])}"/>')
        frame.append(_text(_LEFT + x * _WIDTH, _TOP + _HEIGHT + 20, label, "middle"))
    return _svg(title, frame + shapes, _TOP + _HEIGHT + _MARGIN)


def _svg(title: str, shapes: list[str], height: int) -> str:
    box = f"0 0 {_LEFT + _WIDTH + _MARGIN} {height}"
    return f'<svg viewBox="{box}" role="img" aria-label="{escape(title)}">{"".join(shapes)}</svg>'
