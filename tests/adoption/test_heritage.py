"""What a controller's next pod inherits."""

from gpuyard.adoption.heritage import Heritage
from gpuyard.engine.model import JobSpec
from gpuyard.engine.record import Phase, Reason, Record, Stop


def stand_in(uid, family="replica-set"):
    return JobSpec(uid, uid, "a", (), adopted=True, family=family)


def test_refused_nodes_add_up_until_one_refuses_as_the_last_resort():
    heritage, inherited = Heritage(), []
    for uid, node in zip("abcd", ("n1", "n2", "n2", "n1"), strict=True):
        inherited.append((heritage.inherit(stand_in(uid), 0) or Record()).avoid)
        heritage.note(stand_in(uid), Record(avoid=(node,), stop=Stop(Reason.POD_REFUSED, "", 0)))
    assert inherited == [(), ("n1",), ("n1", "n2"), ("n2",)]
    assert heritage.inherit(stand_in("bare", family=""), 0) is None


def test_a_backoff_goes_to_one_replacement_only():
    heritage = Heritage()
    timed_out = Record(timeouts=2, requeue_at=120, stop=Stop(Reason.PODS_READY_TIMEOUT, "late", 0))
    heritage.note(stand_in("a"), timed_out)
    assert heritage.inherit(stand_in("x", family="other"), 1) is None
    heir = heritage.inherit(stand_in("b"), 1)
    assert (heir.phase, heir.timeouts, heir.requeue_at, heir.reason) == (
        "Pending",
        2,
        120,
        "PodsReadyTimeout",
    )
    assert heritage.inherit(stand_in("c"), 1) is None


def test_a_deactivation_is_inherited_but_not_for_ever():
    heritage, gave_up = Heritage(), Record(Phase.DEACTIVATED, stop=Stop(Reason.PODS_READY_TIMEOUT, "", 0))
    for uid in "ab":
        heritage.note(stand_in(uid), gave_up)
    assert heritage.inherit(stand_in("c"), 1).phase is Phase.DEACTIVATED
    assert heritage.inherit(stand_in("d"), 3600) is None
