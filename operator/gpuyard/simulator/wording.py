"""A replay's figures as plain text, the same in the terminal and in the report."""

from gpuyard.simulator import summary
from gpuyard.simulator.outcome import Ending, Outcome
from gpuyard.simulator.replay import Options

COLUMNS = (
    "Team",
    "Quota",
    "Jobs",
    "Mean wait",
    "p95 wait",
    "Max wait",
    "Used GPU-h",
    "Lost GPU-h",
    "Evicted",
    "Moved",
)


def span(seconds: float) -> str:
    for unit, size, least in (("d", 86400, 4), ("h", 3600, 1), ("m", 60, 1)):
        if seconds >= least * size:
            return f"{seconds / size:.1f}".removesuffix(".0") + unit
    return f"{seconds:.0f}s"


def rows(outcome: Outcome) -> list[list[str]]:
    """One for each department and team, then one for all."""
    groups = [("- " * depth + name, share, fates) for name, depth, share, fates in summary.by_tree(outcome)]
    groups.append(("All teams", sum(map(outcome.cluster.share, outcome.cluster.teams)), outcome.fates))
    table = []
    for name, share, fates in groups:
        one = summary.figures(fates)
        waits = (one.mean_wait_seconds, one.p95_wait_seconds, one.max_wait_seconds)
        shown = [span(wait) if one.jobs > one.never_run else "-" for wait in waits]
        rest = (f"{one.gpu_hours:,.0f}", f"{one.lost_gpu_hours:,.1f}", str(one.evictions), str(one.moves))
        table.append([name, str(share), str(one.jobs), *shown, *rest])
    return table


def headlines(outcome: Outcome, options: Options) -> list[tuple[str, str]]:
    totals, settings = summary.figures(outcome.fates), outcome.cluster.settings
    policy = (
        "each team alone on its share" if outcome.private else "shared",
        f"reshuffle by {settings.weight}, portability {settings.portability:g}"
        if settings.reshuffle
        else "no reshuffle",
        "holds" if settings.holds else "no holds",
        f"checkpoints every {span(options.checkpoint)}" if options.checkpoint else "stops lose no work",
    )
    window = span(summary.window(outcome))
    used = f"{summary.utilization(outcome):.1%} of {outcome.cluster.gpus} GPUs over {window}"
    checked = f"whole cluster checked at {outcome.checked_whole:,} of {outcome.events:,} events"
    lines = [
        ("Policy", "; ".join(policy)),
        ("Utilization", f"{used} ({summary.utilization(outcome, useful=True):.1%} without lost work)"),
        ("Violations", f"{len(outcome.findings)} ({checked})"),
    ]
    if totals.timed_out:
        lines.append(("Ended by their time limit", f"{totals.timed_out} of {totals.jobs} jobs"))
    if options.expected_starts:
        told, kept = summary.expected_starts(outcome.fates)
        lines.append(("Expected starts kept", f"{kept} of {told}"))
    return lines


def troubles(outcome: Outcome, most: int) -> dict[str, list[str]]:
    never = [fate for fate in outcome.fates if fate.ending is Ending.NEVER_RUNS]
    lists = {
        "Jobs that can never run, left out of the waits": [
            f"{fate.job.spec.name} of {fate.job.spec.team}: {fate.message}" for fate in never
        ],
        "Broken promises": [f"at {one.at:.0f} s: {one.violation}" for one in outcome.findings],
    }
    return {
        f"{title}: {len(lines)}": lines[:most] + ["and more; -o json lists all"] * (len(lines) > most)
        for title, lines in lists.items()
        if lines
    }
