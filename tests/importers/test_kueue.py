"""What Kueue's objects become, and that whatever is not carried over is reported."""

import copy
import json
from pathlib import Path

import pytest
import yaml

from gpuyard.api.manifests import ManifestError, parse_manifests
from gpuyard.importers import kueue

SAMPLE = Path(__file__).parents[2] / "samples/migration/kueue.yaml"
GPU = "nvidia.com/gpu"
QUEUE = "kueue.x-k8s.io/queue-name"


def obj(kind, name, version="v1beta2", namespace=None, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": kind, "metadata": metadata, "spec": spec}


def has(resource, nominal, flavor="f", **limits):
    grant = {"name": resource, "nominalQuota": nominal, **limits}
    return {"coveredResources": [resource], "flavors": [{"name": flavor, "resources": [grant]}]}


def queue(name, *groups, **spec):
    return obj("ClusterQueue", name, **{"namespaceSelector": {}, "resourceGroups": list(groups), **spec})


def local(namespace, target="a", **spec):
    return obj("LocalQueue", "q", namespace=namespace, clusterQueue=target, **spec)


def priority_class(name, value):
    return obj("WorkloadPriorityClass", name) | {"spec": None, "value": value}


def configuration(version, **readiness):
    return {
        "apiVersion": f"config.kueue.x-k8s.io/{version}",
        "kind": "Configuration",
        "waitForPodsReady": readiness,
    }


def job(name="j", **labels):
    pod = {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i", "args": ["y", "1e3"]}]}
    metadata = {"name": name, "labels": {QUEUE: "q", **labels}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"template": {"spec": pod}},
    }


def run(*objects, text=None, **options):
    """The specs by name, the notes as one text, and the manifests."""
    data = (text or json.dumps(objects, indent=1)).encode()
    out = kueue.translate(parse_manifests(data, "in.yaml"), **options)
    manifests = list(yaml.safe_load_all(out.as_yaml()))
    return {m["metadata"]["name"]: m["spec"] for m in manifests}, "\n".join(map(str, out.notes())), manifests


def test_a_queue_with_no_cohort_never_borrows_and_its_other_resources_are_limits():
    specs, notes, _ = run(text=SAMPLE.read_text())
    team = specs["research"]
    assert team["quotas"] == [{"flavor": "gpu", "gpus": 3, "borrowLimit": 0}]
    assert (team["namespaces"], team["limits"]) == (["default"], {"cpu": 10, "memory": "36Gi", "pods": 9})
    assert team["jobDefaults"]["waitForPodsReady"]["timeout"] == "10m"
    line = SAMPLE.read_text().splitlines().index("      blockAdmission: true") + 1
    assert f"in.yaml:{line}: Configuration: waitForPodsReady.blockAdmission: dropped" in notes


def mappings(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from mappings(child)


def test_an_unknown_field_at_any_depth_is_carried_reported_or_refused():
    objects = [
        *yaml.safe_load_all(SAMPLE.read_text()),
        obj("ResourceFlavor", "f", topologyName="t", nodeLabels={"a": "b"}, tolerations=[{"key": "k"}]),
        obj("Topology", "t", levels=[{"nodeLabel": "x/rack"}]),
        queue(
            "a", has(GPU, 1), cohortName="c", preemption={"borrowWithinCohort": {}}, fairSharing={"weight": 2}
        ),
        obj("Cohort", "c"),
        priority_class("p", 1),
        job(),
    ]
    count = len(list(mappings(objects)))
    assert count > 40
    for index in range(count):
        changed = copy.deepcopy(objects)
        list(mappings(changed))[index]["novelty"] = "x"
        try:
            _, notes, manifests = run(*changed)
        except ManifestError as error:
            notes, manifests = str(error), []
        assert "novelty" in notes + str(manifests), changed


def test_unknown_kinds_versions_and_misspellings_are_named():
    objects = [
        obj("AdmissionCheck", "x"),
        obj("Clusterqueue", "y"),
        queue("z", version="v9"),
        queue("a", cohortname="c"),
    ]
    specs, notes, _ = run(*objects)
    assert list(specs) == ["a"]
    for words in (
        "AdmissionCheck x: dropped",
        "is it ClusterQueue?",
        "v9 is not a version",
        "is it cohortName?",
    ):
        assert words in notes


def test_a_cohort_tree_lets_teams_borrow_in_both_versions():
    specs, notes, _ = run(
        queue(
            "a",
            has(GPU, 4, borrowingLimit=2, lendingLimit=1),
            has("cpu", 8, borrowingLimit="500m"),
            cohortName="x",
        ),
        queue("b", has(GPU, 2), has("cpu", 4), version="v1beta1", cohort="y", fairSharing={"weight": "500m"}),
        obj("Cohort", "y", parentName="x", resourceGroups=[has("cpu", 100)]),
    )
    assert (specs["a"]["quotas"], specs["a"]["limits"]) == (
        [{"flavor": "f", "gpus": 4, "borrowLimit": 2}],
        {"cpu": "8500m"},
    )
    assert (specs["b"]["quotas"], specs["b"]["limits"]) == ([{"flavor": "f", "gpus": 2}], {"cpu": 112})
    assert specs["b"]["weight"] == 0.5
    for words in ("lendingLimit: dropped", "reclaimWithinCohort: approximated", "f is not in the input"):
        assert words in notes


@pytest.mark.parametrize(("policy", "becomes"), [(None, "Never"), ("LowerPriority", "Immediate")])
def test_preemption_within_the_queue_keeps_kueues_default(policy, becomes):
    specs, _, _ = run(queue("a", preemption={"withinClusterQueue": policy}))
    assert specs["a"]["preemption"] == {"withinTeam": becomes}


def test_a_namespace_needs_both_an_open_local_queue_and_the_selector():
    selector = {"matchLabels": {"team": "a"}}
    specs, _, _ = run(
        queue("a", namespaceSelector=selector),
        local("one"),
        local("two", stopPolicy="Hold"),
        queue("unselecting", namespaceSelector=None),
        local("three", "unselecting"),
        queue("stopped", stopPolicy="Hold"),
        local("four", "stopped"),
        queue("unreached"),
    )
    named = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": ["one"]}
    assert specs.pop("a")["namespaceSelector"] == selector | {"matchExpressions": [named]}
    assert [spec.keys() & {"namespaces", "namespaceSelector"} for spec in specs.values()] == [set()] * 3


def test_each_gpu_resource_is_a_flavor_with_its_own_name_and_the_topology():
    mig = "nvidia.com/mig-1g.5gb"
    levels = [{"nodeLabel": label} for label in ("x.io/topology-rack", "y.io/rack", "kubernetes.io/hostname")]
    specs, notes, _ = run(
        obj("ResourceFlavor", "f", topologyName="t"),
        obj("Topology", "t", levels=levels),
        obj("ResourceFlavor", "f-mig-1g-5gb", nodeLabels={"a": "b"}),
        obj("ResourceFlavor", "cpus"),
        queue(
            "a",
            has(mig, 7),
            has(GPU, 1),
            has(GPU, 2, "f-mig-1g-5gb"),
            has("cpu", 1, "cpus"),
            has("rdma/hca", 3),
        ),
    )
    assert [q["flavor"] for q in specs["a"]["quotas"]] == ["f-mig-1g-5gb-2", "f", "f-mig-1g-5gb"]
    assert (specs["f-mig-1g-5gb-2"]["resourceName"], specs["a"]["limits"]) == (mig, {"cpu": 1, "rdma/hca": 3})
    assert [level["name"] for level in specs["f"]["topology"]] == ["rack", "rack-2"]
    assert "cpus" not in specs
    assert "ResourceFlavor cpus: dropped" in notes
    assert "f loses the nodes that f-mig-1g-5gb selects" in notes


def test_the_gpu_resources_can_be_named():
    specs, _, _ = run(queue("a", has("x.io/card", 2), has(GPU, 1)), gpu_resources=["x.io/card"])
    assert (specs["a"]["quotas"][0]["gpus"], specs["a"]["limits"]) == (2, {GPU: 1})


def test_long_names_are_cut_without_colliding():
    specs, _, _ = run(queue("a" * 70), queue("a" * 71), queue("a" * 63))
    assert list(specs) == ["a" * 61 + "-2", "a" * 61 + "-3", "a" * 63]


@pytest.mark.parametrize(
    ("given", "expected", "says"),
    [
        (configuration("v1beta1", timeout="1m"), {"timeout": "365d"}, "not enabled"),
        (
            configuration("v1beta1", enable=True),
            {"timeout": "5m", "backoffLimitCount": 1000},
            "after 7 requeues",
        ),
        (
            configuration("v1beta2", blockAdmission=False),
            {"timeout": "30m", "backoffLimitCount": 1000},
            "after 7 requeues",
        ),
        (
            configuration(
                "v1beta2", timeout="1m", recoveryTimeout="0s", requeuingStrategy={"backoffLimitCount": 0}
            ),
            {"timeout": "1m", "recoveryTimeout": "365d", "backoffLimitCount": 0},
            "can't be turned off",
        ),
    ],
)
def test_wait_for_pods_ready_keeps_kueues_defaults(given, expected, says):
    specs, notes, _ = run(queue("a"), given)
    assert specs["a"]["jobDefaults"] == {"waitForPodsReady": expected}
    assert says in notes


@pytest.mark.parametrize(
    "given",
    [
        [],
        [configuration("v1beta2") | {"waitForPodsReady": None}],
        [configuration("v1beta2", timeout="1m") | {"featureGates": {"DisableWaitForPodsReady": True}}],
    ],
)
def test_a_set_up_without_a_readiness_timeout_gets_no_short_one(given):
    specs, notes, _ = run(queue("a"), *given)
    assert specs["a"]["jobDefaults"] == {"waitForPodsReady": {"timeout": "365d"}}
    assert any("waitForPodsReady" in line and "365d" in line for line in notes.splitlines())


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("resourceClaims", [{"name": "gpu", "resourceClaimTemplateName": "one-gpu"}]),
        ("nodeName", "n1"),
        ("schedulerName", "volcano"),
        ("schedulingGates", [{"name": "example.com/wait"}]),
        ("parallelism", 5001),
    ],
)
def test_a_job_that_the_operator_would_refuse_is_named(key, value):
    given = job()
    assert "can't run" not in run(queue("a"), local("default"), given)[1]
    (given["spec"] if key == "parallelism" else given["spec"]["template"]["spec"])[key] = value
    _, notes, _ = run(queue("a"), local("default"), given)
    [line] = (line for line in notes.splitlines() if "to do: the Job can't run" in line)
    assert f"spec.{key}" in line


def test_kueues_defaults_that_change_are_named_though_the_input_does_not_state_them():
    mapped = {"deviceClassMappings": [{"name": "x.io/gpu", "deviceClassNames": ["gpu.x.io"]}]}
    _, notes, _ = run(
        obj("ResourceFlavor", "f", nodeLabels={"a": "b"}),
        queue("a", has(GPU, 1), has("cpu", 1), cohortName="c"),
        configuration("v1beta2", timeout="1m") | {"resources": mapped},
        priority_class("default", 5),
    )
    for words in (
        "queueingStrategy: approximated",
        "fairSharing: approximated",
        "any amount of memory;",
        "no longer kept to these nodes",
        "recoveryTimeout: approximated",
        "deviceClassMappings[0]: to do",
        "names no class has the priority 0",
    ):
        assert words in notes


def test_jobs_are_relabelled_suspended_and_keep_the_order_of_their_priorities():
    labels = {
        "kueue.x-k8s.io/priority-class": "mid",
        "kueue.x-k8s.io/max-exec-time-seconds": "90",
        "app": "x",
    }
    classes = [priority_class("mid", 5000), priority_class("top", 10**6)]
    specs, _, manifests = run(queue("a"), local("default"), *classes, job(**labels))
    assert manifests[-1]["metadata"] == {
        "name": "j",
        "labels": {"app": "x", "gpuyard.io/virtual-cluster": "a"},
        "annotations": {"gpuyard.io/priority": "500", "gpuyard.io/time-limit": "90s"},
    }
    assert specs["j"] == job()["spec"] | {"suspend": True}


def test_what_kubectl_get_adds_is_left_out_and_finished_jobs_do_not_run_again():
    live, done = (
        job("live"),
        job("done") | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
    )
    generated = {"batch.kubernetes.io/controller-uid": "1"}
    live["metadata"] |= {"uid": "1", "resourceVersion": "2"}
    live["spec"] |= {"selector": {"matchLabels": generated}, "suspend": False}
    live["spec"]["template"]["metadata"] = {"labels": generated, "creationTimestamp": None}
    items = [queue("a") | {"status": {"pendingWorkloads": 1}}, local("default"), live, done]
    specs, notes, manifests = run({"apiVersion": "v1", "kind": "List", "items": items})
    assert specs["live"] == job()["spec"] | {"suspend": True}
    assert manifests[-1]["metadata"].keys() == {"name", "labels"}
    assert "Job done: dropped: it has finished" in notes
    assert "ClusterQueue a: status: dropped" in notes


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (queue("a", has(GPU, "3 GPUs")), r"resources\[0\].nominalQuota: must be a quantity"),
        (queue("a", resourceGroups={}), "spec.resourceGroups: must be a list"),
        (queue("a", stopPolicy="hold"), "spec.stopPolicy: must be one of None, Hold"),
        (queue("a", has(GPU, 10**7)), r"gives an invalid VirtualCluster: spec.quotas\[0\].gpus"),
    ],
)
def test_bad_input_is_refused_with_its_place(bad, says):
    with pytest.raises(ManifestError, match=rf"in.yaml:\d+: ClusterQueue a: .*{says}"):
        run(bad)


def test_cohorts_become_departments_with_their_quotas_and_weights():
    specs, notes, _ = run(
        queue("a", has(GPU, 4), cohortName="a"),
        queue("b", has(GPU, 2, flavor="g"), cohortName="top"),
        obj(
            "Cohort",
            "a",
            parentName="top",
            resourceGroups=[has(GPU, 3, borrowingLimit=1)],
            fairSharing={"weight": 2},
        ),
    )
    assert specs["a-2"] == {
        "parent": "top",
        "quotas": [{"flavor": "f", "gpus": 3, "borrowLimit": 1}],
        "weight": 2,
    }
    assert specs["top"] == {"quotas": [{"flavor": name, "gpus": 0, "borrowLimit": 0} for name in "fg"]}
    assert (specs["a"]["parent"], specs["b"]["parent"]) == ("a-2", "top")
    assert "the cohort a is the department a-2" in notes
    assert "form a loop" in run(obj("Cohort", "x", parentName="y"), obj("Cohort", "y", parentName="x"))[1]
