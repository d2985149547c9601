"""Jobs that are queued again at their time limits, or after they have failed."""

from gpuyard.engine.model import PodPhase
from gpuyard.engine.record import Phase, Reason
from tests.engine.builders import nodes, team
from tests.support.world import Behaviour, World


def test_a_month_of_slices_spends_no_retry_and_leaves_the_last_ten_attempts():
    w = World(nodes(1, 1), team("a", gpus=1))
    w.submit("long", "a", time_limit=8 * 3600, requeues=True, pods=Behaviour(dies_as=PodPhase.SUCCEEDED))
    w.advance(30 * 24 * 3600 + 1)
    record = w["long"]
    assert (record.phase, record.attempt, record.failures) == (Phase.RUNNING, 91, 0)
    assert [(one.number, one.end.reason) for one in record.attempts] == [
        (n, Reason.TIME_LIMIT) for n in range(81, 91)
    ]


def test_a_limit_too_short_to_start_in_backs_off():
    w = World(nodes(1, 1), team("a", gpus=1))
    w.submit("brief", "a", time_limit=0.001, requeues=True, pods=Behaviour(ready=False))
    w.advance(3600)
    assert w["brief"].requeue_at and w["brief"].attempt < 20


def test_a_retry_restarts_a_failed_job_with_all_its_retries_but_not_one_that_succeeded():
    w = World(nodes(1, 2), team("a", gpus=2))
    w.submit("bad", "a", max_retries=1)
    w.submit("good", "a")
    w.finish("good")
    for _ in range(2):
        w.finish("bad", phase=PodPhase.FAILED)
        w.advance(10)
    assert w["bad"].phase is Phase.FAILED
    for name in ("bad", "good"):
        w.edit(name, retry_token="again")
    assert (w.running, w["bad"].attempt, w["bad"].failures, w["bad"].finished_at) == ({"bad"}, 3, 0, None)
