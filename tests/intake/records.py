"""Records to store: any that the engine could make, and the largest."""

from dataclasses import replace

from hypothesis import strategies as st

from gpuyard.api.names import MAX_PODS
from gpuyard.engine.record import Entitlement, Phase, Reason, Record, Run, Spot, Stage, Stop

_times = st.floats(0, 4e9)
_counts = st.integers(0, 50)
_words = st.text(max_size=8)
_tasks = st.sampled_from(["worker", "ps"])
_spots = st.builds(
    Spot,
    _tasks,
    st.integers(0, 6),
    st.sampled_from(["n1", "n2.example"]),
    st.sampled_from(["", "h100"]),
    st.sampled_from(["", "count", "2/1"]),
    st.sampled_from([(), (), ("GPU-a", "GPU-b")]),
)


def _tuples(items, most):
    return st.lists(items, max_size=most).map(tuple)


def _consistent(record):
    phase = record.phase
    if phase in (Phase.ADMITTED, Phase.RUNNING) and not record.runs:
        phase = Phase.PENDING
    return replace(
        record,
        phase=phase,
        serial=max([record.serial, *(run.serial for run in record.runs)]),
        finished_at=record.finished_at if phase.finished else None,
    )


records = st.builds(
    Record,
    phase=st.sampled_from(Phase),
    reason=st.none() | st.sampled_from(Reason),
    message=_words,
    team=_words,
    attempt=_counts,
    serial=_counts,
    runs=_tuples(
        st.builds(
            Run,
            _counts,
            st.sampled_from(Entitlement),
            st.sampled_from(Stage),
            _times,
            _tuples(_spots, 6),
            st.booleans(),
        ),
        4,
    ),
    succeeded=st.frozensets(st.tuples(_tasks, _counts)),
    queued=st.tuples(_times, st.integers(0, 2**62)),
    failures=_counts,
    timeouts=_counts,
    refusals=_counts,
    evictions=_counts,
    restarts=st.none() | _counts,
    disrupted_at=st.none() | _times,
    requeue_at=st.none() | _times,
    avoid=_tuples(_words, 3),
    unready_since=st.none() | _times,
    time_limit=st.none() | _times,
    expected_start=st.none() | _times,
    stop=st.none() | st.builds(Stop, st.sampled_from(Reason), _words, _times, _words),
    finished_at=_times,
    retry_token=_words,
).map(_consistent)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_words, inner, max_size=3),
    max_leaves=5,
)


def paths(value, prefix=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*prefix, key)
        yield from paths(child, (*prefix, key))


def damage(data, value):
    """Replace or remove one part of the value, in place."""
    *parents, last = data.draw(st.sampled_from(list(paths(value))))
    for step in parents:
        value = value[step]
    if data.draw(st.booleans()):
        value[last] = data.draw(json_values)
    else:
        del value[last]


def largest():
    """Every replica is a run of its own, with its own time, charge and long node name."""
    runs = tuple(
        Run(
            n + 1,
            list(Entitlement)[n % 2],
            Stage.CREATED,
            1_800_000_000 + n / 7,
            (Spot("worker", n, f"node-{n}".ljust(63, "x"), "h100", "" if n % 2 else f"2/{n}"),),
            extra=n > 0,
        )
        for n in range(MAX_PODS)
    )
    return Record(Phase.RUNNING, team="a", attempt=1, serial=MAX_PODS, runs=runs)
