import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.engine.model import Level, Quota, Readiness, Requirement, Settings, Team, Toleration, WithinTeam
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.errors import Invalid
from tests.api import examples
from tests.api.examples import flavor, task, team, template
from tests.intake.records import damage

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MIG = "nvidia.com/mig-2g.20gb"
RACK = {"name": "rack", "nodeLabel": "example.com/rack"}


def catalog(**team_spec):
    known = Catalog(Settings(portability=0.4))
    known.set_flavor(flavor(topology=[RACK]))
    known.set_flavor(flavor("slices", resourceName=MIG))
    known.set_team(team(namespaces=["ns"], **team_spec))
    return known


def job(namespace="ns", **spec):
    obj = examples.job(**spec)
    obj["metadata"] |= {"namespace": namespace, "uid": "u", "resourceVersion": "42"}
    obj["metadata"] |= {"creationTimestamp": "1970-01-01T00:01:00Z", "annotations": {"gpuyard.io/retry": "1"}}
    return obj


def with_pod(**pod_spec):
    return job(tasks=[task(template=template(**pod_spec))])


def asking(limits, **fields):
    return job(tasks=[task(template=template(containers=[{"resources": {"limits": limits}}]), **fields)])


def node_terms(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def anti_affinity(selector, **term):
    return {"podAntiAffinity": {REQUIRED: [{"topologyKey": "host", "labelSelector": selector, **term}]}}


def shunned(obj, tried=None):
    """The tasks that the first one keeps away from."""
    known = catalog()
    tasks = known.tied(known.read_job(obj, tried), obj, tried).tasks
    (rule,) = tasks[0].ties.shuns
    return [one.name for one in tasks if one.ties and rule.mark in one.ties.marks]


def test_a_flavor_and_its_tolerations():
    known, toleration = catalog(), {"key": "gpu", "operator": "Exists"}
    read = known.set_flavor(flavor(nodeLabels={"a": "b"}, topology=[RACK], tolerations=[toleration]))
    assert (read.labels, read.topology) == ((("a", "b"),), (Level("rack", "example.com/rack"),))
    assert read.tolerations == (Toleration("gpu", "Exists"),)
    assert (known.flavor_tolerations("h100"), known.flavor_tolerations("")) == ([toleration], [])
    assert known.set_flavor({"metadata": {"name": "bare"}}).resource == "nvidia.com/gpu"


def test_a_team_adds_up_cells_of_one_shape():
    cells = [{"level": "node", "count": 2}, {"gpus": 2}, {"level": "node"}, {"gpus": 4, "count": 0}]
    obj = team(
        quotas=[{"flavor": "h100", "gpus": 4, "cells": cells, "borrowLimit": 0}],
        limits={"cpu": 0.5, "memory": "1Ki", "pods": 0},
        preemption={"withinTeam": "Never", "minRuntime": "2m"},
        weight=3,
    )
    assert catalog().set_team(obj) == Team(
        "a",
        (Quota("h100", 4, (("node", 3), (2, 1)), 0),),
        (("cpu", 500), ("memory", 1024), ("pods", 0)),
        weight=3,
        within_team=WithinTeam.NEVER,
        min_runtime=120,
    )


@pytest.mark.parametrize("limits", [{"requests.cpu": 1}, {"gpus": 1}, {"cpu": True}])
def test_an_invalid_team_is_named_and_its_last_version_stays(limits):
    known = catalog()
    with pytest.raises(Invalid, match=r"^VirtualCluster a: spec\.limits"):
        known.set_team(team(limits=limits))
    assert known.read_job(job()).team == "a"


def test_a_plain_job():
    read = catalog().read_job(job(tasks=[task(replicas=3)], maxRetries=2, topology={"required": "rack"}))
    assert (read.uid, read.name, read.team, read.created, read.sequence) == ("u", "ns/j", "a", 60, 42)
    assert (read.invalid, read.max_retries, read.required_level, read.retry_token) == ("", 2, "rack", "1")
    assert [(t.replicas, t.min_replicas, t.gpus) for t in read.tasks] == [(3, 3, 1)]
    assert catalog().templates(job())["worker"]["spec"]["restartPolicy"] == "Never"


@pytest.mark.parametrize(
    ("own", "defaults", "scheduling_class", "portability"),
    [
        ({}, {}, "Flexible", 0.4),
        ({}, {"schedulingClass": "Guaranteed"}, "Guaranteed", 0),
        ({"schedulingClass": "Guaranteed"}, {"portability": 0.9}, "Guaranteed", 0.9),
        ({"portability": 0}, {"portability": 0.9}, "Flexible", 0),
        ({"priority": -1}, {"schedulingClass": "Guaranteed"}, "Opportunistic", 0.4),
    ],
)
def test_settings_come_from_the_job_the_team_the_class_and_the_operator(
    own, defaults, scheduling_class, portability
):
    read = catalog(jobDefaults=defaults).read_job(job(**own))
    assert (read.scheduling_class, read.portability) == (scheduling_class, portability)


def test_readiness_is_inherited_field_by_field():
    known = catalog(jobDefaults={"waitForPodsReady": {"timeout": "1m", "backoffBaseSeconds": 2}})
    read = known.read_job(job(waitForPodsReady={"timeout": "9s", "backoffLimitCount": 0}))
    assert read.readiness == Readiness(9, 9, 2, 3600, 0)


def test_a_priority_above_the_ceiling_is_invalid_and_gains_a_running_job_nothing():
    read = catalog(maxPriority=10).read_job(job(priority=11))
    assert (read.priority, read.invalid) == (
        10,
        "spec.priority: 11 is above the maxPriority of a, which is 10",
    )


def test_f16_a_team_that_does_not_serve_the_namespace_is_not_charged():
    known, obj = catalog(), job("other", virtualCluster="b")
    known.set_team(team("b", namespaceSelector={"matchLabels": {"lab": "b"}}))
    assert known.read_job(obj).team == ""
    assert "b does not serve the namespace other" in known.read_job(obj).invalid
    known.set_namespace({"metadata": {"name": "other", "labels": {"lab": "b"}}})
    assert (known.read_job(obj).team, known.read_job(obj).invalid) == ("b", "")
    known.remove_namespace("other")
    assert known.read_job(obj).team == ""


def test_a_job_must_choose_between_teams():
    known = catalog()
    assert known.read_job(job()).team == "a"
    known.set_team(team("b", namespaceSelector={}))
    assert (
        "more than one team serves the namespace ns; name one that does: a, b"
        in known.read_job(job()).invalid
    )


@pytest.mark.parametrize(
    ("obj", "words"),
    [
        (job("lonely"), "spec.virtualCluster: no team serves the namespace lonely"),
        (job(virtualCluster="z"), "no valid VirtualCluster z; the namespace ns is served by a"),
        (
            job(tasks=[task(flavors=["h100", "h10"])]),
            "spec.tasks[0].flavors: there is no valid ResourceFlavor h10",
        ),
        (job(tasks=[task(flavors=["slices"])]), f"asks for nvidia.com/gpu, but these offer {MIG}"),
        (job(topology={"preferred": "row"}), "spec.topology.preferred: its flavors have no level row"),
        (asking({"amd.com/gpu": 1}), "no ResourceFlavor offers amd.com/gpu"),
        (asking({"nvidia.com/gpu": 1, MIG: 1}), "one kind of GPU"),
        (asking({"nvidia.com/gpu": 0.5}), "limits[nvidia.com/gpu]: must be a whole number"),
        (asking({"memory": "4GB"}), "containers[0].resources.limits[memory]: must be a quantity"),
        (with_pod(nodeName="n"), "spec.tasks[0].template.spec.nodeName: "),
        (with_pod(resourceClaims={"name": "gpu"}), "spec.resourceClaims: must be a list"),
        (with_pod(schedulerName="volcano"), "spec.schedulerName: "),
        (with_pod(schedulingGates=[{"name": "g"}]), "spec.schedulingGates: "),
        (with_pod(restartPolicy="Always"), "spec.restartPolicy: "),
        (with_pod(containers=[]), "at least one container"),
        (with_pod(containers={"name": "c"}), "spec.containers: must be a list"),
        (with_pod(containers=[{"resources": {"limit": {}}}]), "resources.limit: unknown field"),
        (with_pod(nodeSelector={"fast": True}), "nodeSelector[fast]: must be a string"),
        (
            with_pod(affinity=node_terms({"matchExpressions": [{"operator": "in"}]})),
            "operator must be one of",
        ),
        (job(tasks=[task(template={"containers": []})]), "template.containers: unknown field"),
        (job(fromTheFuture=1), "spec.fromTheFuture: unknown field"),
    ],
)
def test_an_invalid_job_is_told_the_field(obj, words):
    read = catalog().read_job(obj, invalid="the dry run's error, which says less")
    assert words in read.invalid
    assert [t.name for t in read.tasks] == ["worker"]


def test_other_devices_are_not_gpus():
    read = catalog().read_job(asking({"rdma/hca": 1, "nvidia.com/hostdev": 1, "nvidia.com/gpu": 0}))
    assert (read.invalid, read.tasks[0].resource) == ("", "")


def test_h13_h17_a_running_job_keeps_its_cost_and_team_when_they_are_deleted():
    known = catalog()
    obj = job(tasks=[task(flavors=["h100"])]) | {"status": {"virtualCluster": "a", "placement": [{"run": 1}]}}
    before = known.read_job(obj)
    known.remove_team("a")
    known.remove_flavor("h100")
    for after in (known.read_job(obj), Catalog(Settings()).read_job(obj)):
        assert after.invalid and (after.team, after.tasks) == ("a", before.tasks)


def test_a_dry_run_stands_in_for_the_template():
    tried = template(overhead={"cpu": 1}, tolerations=[{"key": "k"}], terminationGracePeriodSeconds=90)[
        "spec"
    ]
    read = catalog().read_job(job(), {"worker": tried}, "exceeded quota")
    assert ("cpu", 1000) in read.tasks[0].requests
    assert (read.tasks[0].tolerations, read.grace, read.invalid) == ((Toleration("k"),), 90, "exceeded quota")


def test_the_selector_is_part_of_every_affinity_term_and_an_empty_term_matches_nothing():
    terms = node_terms({"matchExpressions": [{"key": "n", "operator": "Gt", "values": ["1"]}]}, {})
    (read,) = catalog().read_job(with_pod(nodeSelector={"a": "b"}, affinity=terms)).tasks
    selector = Requirement("a", "In", ("b",))
    assert read.affinity == (
        (selector, Requirement("n", "Gt", ("1",))),
        (selector, Requirement("metadata.name", "In")),
    )


@pytest.mark.parametrize(
    ("affinity", "names"),
    [
        (anti_affinity({"matchLabels": {"role": "store"}}), ["ps"]),
        (anti_affinity({"matchLabels": {"gpuyard.io/job": "j"}}), ["worker", "ps"]),
        (anti_affinity({}, matchLabelKeys=["gpuyard.io/task"]), ["worker"]),
        (anti_affinity({}, mismatchLabelKeys=["gpuyard.io/task"]), ["ps"]),
        (anti_affinity({}, namespaces=["other"]), []),
        (anti_affinity({"matchLabels": {"role": "web"}}), []),
        (anti_affinity(None), []),
    ],
)
def test_anti_affinity_marks_the_tasks_that_it_selects(affinity, names):
    store = template() | {"metadata": {"labels": {"role": "store"}}}
    both = job(tasks=[task(template=template(affinity=affinity)), task("ps", template=store)])
    assert shunned(both) == names


def test_anti_affinity_survives_a_dry_run_under_another_name():
    keys = {"matchLabelKeys": ["gpuyard.io/job"]}
    tried = template(affinity=anti_affinity({"matchLabels": {"gpuyard.io/job": "probe"}}, **keys))["spec"]
    assert shunned(with_pod(affinity=anti_affinity({}, **keys)), {"worker": tried}) == ["worker"]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data())
def test_no_job_makes_it_raise_or_changes_under_it(data):
    expression = {"matchExpressions": [{"key": "n", "operator": "Gt", "values": ["1"]}]}
    pod = template(affinity=node_terms(expression) | anti_affinity(expression), tolerations=[{"key": "k"}])
    pod["spec"]["initContainers"] = [{"restartPolicy": "Always", "ports": [{"hostPort": 1}]}]
    obj = job(tasks=[task(template=pod, flavors=["h100"]), task("ps")], topology={"required": "rack"})
    for _ in range(2):
        damage(data, obj["spec"])
    before = copy.deepcopy(obj)
    read = catalog().read_job(obj)
    assert read in {catalog().read_job(before)} and obj == before
    assert read.invalid or read.tasks
