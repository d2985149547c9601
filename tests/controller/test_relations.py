"""An index takes its array's place in the queue."""

from types import SimpleNamespace

import pytest

from gpuyard.api.units import parse_time
from gpuyard.controller.reading.relations import Relations
from gpuyard.intake.arrays import index_job
from tests.engine.builders import job

MADE, REQUEUED = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"


class Tracked(SimpleNamespace):
    __hash__ = object.__hash__


def tracked(obj):
    key = f"ns/{obj['metadata']['name']}"
    return Tracked(obj=obj, key=key, namespace="ns", stored=None, spec=None, deleted=False)


@pytest.mark.parametrize(("status", "since"), [({}, MADE), ({"scheduler": {"queuedAt": REQUEUED}}, REQUEUED)])
def test_also_before_the_array_has_a_status(status, since):
    meta = {"name": "sweep", "namespace": "ns", "uid": "u", "creationTimestamp": MADE}
    array = tracked({"metadata": meta, "spec": {"array": {"indexes": "0-9"}}, "status": status})
    index = tracked(index_job(array.obj, 0, ""))
    relations = Relations({array.key: array}.get, lambda uid: None)
    relations.see(index)
    own = job("index", "a", created=parse_time(MADE) + 5)
    assert relations.applied(index, own, None).created == parse_time(since)
