"""A burst of 500 gangs of 2 pods on the real control plane, against plain batch Jobs."""

from collections.abc import Iterator
from statistics import median

from benchmarks.figures import Figure, Options, show
from benchmarks.race import race, rate_figures


def run(options: Options) -> Iterator[Figure]:
    count = options.sized(500)
    ours, theirs = race(options, count, pods=2)
    yield from rate_figures(f"{count} gangs", ours, theirs, at_least=0.7)
    writes, plain = (median(r.writes_until_bound for r in rounds) / count for rounds in (ours, theirs))
    yield Figure("API writes a job, until the last pod is bound", writes, at_most=11, baseline=show(plain))
    writes, plain = (median(r.writes.total() for r in rounds) / count for rounds in (ours, theirs))
    yield Figure("API writes a job, until all run and the writes end", writes, baseline=show(plain))
    for user, resource in sorted({key for round_ in ours for key in round_.writes}):
        yield Figure(f"  {resource}, by {user}", median(r.writes[user, resource] for r in ours) / count)
    yield Figure("The operator's CPU a job", median(r.operator_cpu for r in ours) / count * 1000, "ms")
