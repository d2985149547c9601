import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.engine.model import Node, Owner, Pod, PodPhase, Taint
from gpuyard.intake.nodes import read_node
from gpuyard.intake.pods import read_pod
from tests.api.examples import template
from tests.intake.records import damage

GPU = "nvidia.com/gpu"
COST = ((GPU, 1), ("pods", 1))
AT_5, AT_9 = "1970-01-01T00:00:05Z", "1970-01-01T00:00:09Z"


def node(ready="True", heartbeat=AT_5, gpus="8", **spec):
    condition = {"type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat, "lastTransitionTime": AT_5}
    return {
        "metadata": {"name": "n", "resourceVersion": heartbeat, "labels": {"b": "2", "a": "1"}},
        "spec": spec,
        "status": {
            "capacity": {"cpu": "8", GPU: "8"},
            "allocatable": {"cpu": "7500m", GPU: gpus},
            "conditions": [condition],
        },
    }


def pod(bound="n", controller=True, **status):
    pin = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["pinned"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [pin]}}
    }
    owner = {"apiVersion": "gpuyard.io/v1alpha1", "kind": "GpuJob", "uid": "u", "controller": controller}
    labels = {"gpuyard.io/task": "w", "gpuyard.io/replica": "3", "gpuyard.io/run": "2"}
    metadata = {"namespace": "ns", "name": "p", "labels": labels, "ownerReferences": [owner]}
    return {
        "metadata": metadata | {"creationTimestamp": AT_5},
        "status": status,
        **template(nodeName=bound, affinity=affinity),
    }


def test_a_heartbeat_changes_nothing():
    expected = Node("n", (("cpu", 7500), (GPU, 8)), labels=(("a", "1"), ("b", "2")))
    assert read_node(node()) == read_node(node(heartbeat=AT_9)) == expected


def test_a_node_shows_its_troubles():
    assert read_node(node("Unknown")).not_ready_since == 5
    assert not read_node({"metadata": {"name": "new"}}).healthy
    assert read_node(node(unschedulable=True)).cordoned
    assert read_node(node(gpus="7")).capacity == ((GPU, 8),)
    taints = [{"key": "a", "effect": "PreferNoSchedule"}, {"key": "b", "effect": "NoExecute"}]
    assert read_node(node(taints=taints)).taints == (Taint("b", "", "NoExecute"),)


def test_f5_another_pod_counts_from_binding_until_it_ends():
    assert read_pod(pod(controller=False)) == Pod("ns/p", "n", COST)
    assert read_pod(pod(None, controller=False)) is None
    assert read_pod(pod(controller=False, phase="Succeeded")) is None


def test_our_pod_is_known_from_its_pin_to_its_end():
    assert read_pod(pod(None)) == Pod("ns/p", "pinned", COST, Owner("u", 2, "w", 3), bound=False)
    assert read_pod(pod(phase="Running", conditions=[{"type": "Ready", "status": "True"}])).ready
    assert read_pod(pod(phase="Succeeded")).phase is PodPhase.SUCCEEDED
    leaving = pod()
    leaving["metadata"]["deletionTimestamp"] = AT_9
    assert read_pod(leaving).deleted_by == 9


def state(**of_container):
    return [{"name": "main", "state": of_container}]


UNSCHEDULED = {"type": "PodScheduled", "status": "False", "message": "full", "lastTransitionTime": AT_9}
DRAINED = {"type": "DisruptionTarget", "status": "True"}


@pytest.mark.parametrize(
    ("obj", "problem", "refused_since", "disrupted"),
    [
        (pod(None, conditions=[UNSCHEDULED | {"reason": "Unschedulable"}]), "Unschedulable: full", 9, False),
        (pod(None, conditions=[UNSCHEDULED | {"reason": "SchedulingGated"}]), "", None, False),
        (pod(phase="Failed", reason="OutOfcpu", message="no room"), "OutOfcpu: no room", 5, False),
        (pod(containerStatuses=state(waiting={"reason": "ContainerCreating"})), "", None, False),
        (
            pod(initContainerStatuses=state(waiting={"reason": "ErrImagePull", "message": "no\nsuch"})),
            "init container main: ErrImagePull: no such",
            None,
            False,
        ),
        (
            pod(phase="Failed", containerStatuses=state(terminated={"exitCode": 137, "reason": "OOMKilled"})),
            "container main exited with code 137 (OOMKilled)",
            None,
            False,
        ),
        (pod(phase="Succeeded", conditions=[DRAINED]), "", None, True),
        (
            pod(phase="Failed", reason="Evicted", message="The node was low"),
            "Evicted: The node was low",
            None,
            True,
        ),
        (
            pod(phase="Failed", reason="Evicted", message="Pod is too big"),
            "Evicted: Pod is too big",
            None,
            False,
        ),
    ],
)
def test_our_pod_says_what_went_wrong_and_whose_fault_it_was(obj, problem, refused_since, disrupted):
    read = read_pod(obj)
    assert (read.problem, read.refused_since, bool(read.disruption)) == (problem, refused_since, disrupted)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_a_damaged_object_still_gives_a_hashable_value(data):
    troubled = pod(None, conditions=[UNSCHEDULED], containerStatuses=state(terminated={"exitCode": 1}))
    for read, obj in (
        (read_pod, copy.deepcopy(troubled)),
        (read_node, node(taints=[{"effect": "NoExecute"}])),
    ):
        damage(data, obj)
        assert len({read(obj), read(copy.deepcopy(obj))}) == 1
