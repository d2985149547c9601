"""For random clusters and pods, gpuyard accepts the very nodes that kube-scheduler accepts.

Each node has a resource that no other has. A pod that asks for it can go only there, and yet has no pin,
which would hide the other nodes from its spread constraints. SEEDS=FIRST:COUNT plays other clusters.
"""

import os
import random
from collections import Counter

import pytest

from gpuyard.engine.model import Settings
from gpuyard.preview import live
from gpuyard.preview.mirror import Mirror
from gpuyard.sandbox import gpu_node
from gpuyard.workloads.pinning import pinned
from tests.controller.yard import job, manifest
from tests.scenarios.ties import (
    HOST,
    REQUIRED,
    ZONE,
    among,
    bind,
    claim,
    mounting,
    plain,
    storage_class,
    volume,
)
from tests.support.cluster import condition, pod

FIRST, COUNT = map(int, os.environ.get("SEEDS", "0:2").split(":"))
NODES, TEMPLATES = [f"n{number}" for number in range(5)], 14
APPS, ZONES = ("x", "y"), ("a", "b", "c")
TAINT = {"key": "special", "effect": "NoSchedule"}
SELECTED = "volume.kubernetes.io/selected-node"


def node_term(rng):
    zones = rng.sample(ZONES, rng.randint(1, 2))
    names = among(HOST, *rng.sample(NODES, 3))
    older = {"matchExpressions": [{"key": ZONE, "operator": rng.choice(["Exists", "DoesNotExist"])}]}
    numbered = among("number", "2", operator=rng.choice(["Gt", "Lt"]))
    return rng.choice([among(ZONE, *zones), among(ZONE, *zones, operator="NotIn"), names, older, numbered])


def selecting(rng):
    app = rng.choice(APPS)
    selectors = [{"matchLabels": {"app": app}}] * 3 + [among("app", app, operator="NotIn"), {}]
    built = {"labelSelector": rng.choice(selectors), "topologyKey": rng.choice([HOST, ZONE])}
    return built | rng.choice([{}, {}, {}, {"matchLabelKeys": ["version"]}])


def pod_term(rng):
    wider = [
        {"namespaces": ["other"]},
        {"namespaceSelector": {}},
        {"namespaceSelector": among("kind", "other")},
    ]
    return selecting(rng) | rng.choice([{}, {}, {}, *wider])


def spread(rng, by):
    built = selecting(rng) | {"topologyKey": by, "maxSkew": rng.choice([1, 1, 2])}
    built |= {"whenUnsatisfiable": rng.choice(["DoNotSchedule"] * 5 + ["ScheduleAnyway"])}
    built |= rng.choice([{}, {"nodeTaintsPolicy": "Honor"}])
    ignoring = {"nodeAffinityPolicy": "Ignore"}
    domains = {"minDomains": 4} if built["whenUnsatisfiable"] == "DoNotSchedule" else {}
    return built | rng.choice([{}, {}, ignoring, ignoring | domains])


def labels(rng):
    return {"app": rng.choice(APPS), "version": rng.choice("12")}


def running_pod(rng, number):
    spec = {"tolerations": [{"operator": "Exists"}]}
    if rng.random() < 0.15:
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: [pod_term(rng)]}}
    built = pod(f"running-{number}", node=rng.choice(NODES), labels=labels(rng), spec=spec)
    built["metadata"]["namespace"] = rng.choice(["default", "default", "other"])
    if number == 0:
        built["spec"] |= mounting("single") if built["metadata"]["namespace"] == "default" else {}
        built["spec"]["containers"][0] |= {"ports": [{"containerPort": 80, "hostPort": 80}]}
        built["spec"]["containers"][0]["resources"] = {"requests": {"cpu": 100}}
    return built


def build_cluster(cluster, rng):
    for number, name in enumerate(NODES):
        own = {"number": str(number)} | ({ZONE: rng.choice(ZONES)} if rng.random() < 0.9 else {})
        taints = [TAINT] if rng.random() < 0.15 else []
        cluster.sandbox.add_nodes(
            [gpu_node(name, labels=own, taints=taints, resources={f"only.example.com/{name}": 9})]
        )
    cluster.add_namespace("other")
    cluster.patch("Namespace", "other", {"metadata": {"labels": {"kind": "other"}}})
    cluster.apply(manifest("ResourceFlavor", "gpu", {}))
    spec = {"namespaces": ["default"], "quotas": [{"flavor": "gpu", "gpus": 8}]}
    cluster.apply(manifest("VirtualCluster", "a", spec))
    bind(cluster, "placed", node_term(rng), "ReadWriteMany")
    bind(cluster, "zonal", None, "ReadWriteMany", {ZONE: "__".join(rng.sample(ZONES, rng.randint(1, 2)))})
    bind(cluster, "single", None, "ReadWriteOncePod")
    cluster.create(claim("unbound"))
    for number in range(rng.randint(2, 7)):
        cluster.create(running_pod(rng, number))


def template(rng):
    """A pod with two or three kinds of rule, and how its own claim is to be had, if it has one."""
    kinds = ["nodes", "shuns", "seeks", "seeks", "spread", "spread", "bound", "new", "new", "size"]
    kinds, built, affinity = rng.sample(kinds, rng.randint(1, 3)), pod("probe", 1, labels=labels(rng)), {}
    spec = built["spec"]
    del spec["nodeName"]
    if "nodes" in kinds:
        terms = [node_term(rng) for _ in range(rng.randint(1, 2))]
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    for kind, side in (("shuns", "podAntiAffinity"), ("seeks", "podAffinity")):
        if kind in kinds:
            affinity[side] = {REQUIRED: [pod_term(rng) for _ in range(rng.choice([1, 1, 2]))]}
    if "spread" in kinds:
        spec["topologySpreadConstraints"] = [
            spread(rng, by) for by in rng.sample([HOST, ZONE], rng.randint(1, 2))
        ]
    if "bound" in kinds:
        spec |= mounting(rng.choice(["placed", "zonal"] * 3 + ["single", "single", "unbound", "missing"]))
    if "size" in kinds:
        large, port = (
            {"resources": {"limits": {"cpu": 64}}},
            {"ports": [{"containerPort": 80, "hostPort": 80}]},
        )
        spec["containers"].append({"name": "side", "image": "busybox"} | rng.choice([large, port]))
    spec |= {
        "affinity": affinity,
        "tolerations": rng.choice([[], [{"key": "special", "operator": "Exists"}]]),
    }
    return built, supply(rng) if "new" in kinds else None


def supply(rng):
    """A function that gives, for a name, a StorageClass and what it has to offer."""
    zones, term, size = rng.sample(ZONES, 2), node_term(rng), rng.choice(["500Mi", "2Gi", "2Gi"])
    allowed = rng.choice([[], [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}]])
    room = {"capacity": size, "nodeTopology": among(ZONE, *rng.sample(ZONES, 2))}

    def provisioned(name):
        return [storage_class(name, allowedTopologies=allowed)]

    def by_hand(name):
        local = storage_class(name, "kubernetes.io/no-provisioner")
        return [local, volume(name, term, size=size, storageClassName=name)]

    def limited(name):
        return [
            plain("CSIDriver", name, "storage.k8s.io/v1", spec={"storageCapacity": True}),
            plain("CSIStorageCapacity", name, "storage.k8s.io/v1", storageClassName=name, **room),
            storage_class(name, name, allowedTopologies=allowed),
        ]

    return rng.choice([provisioned, by_hand, limited])


def aimed(cluster, built, offer, node, name):
    """The pod for one node. A claim that is not bound yet can be used once, so each pod gets its own."""
    main, *others = built["spec"]["containers"]
    limits = main["resources"]["limits"] | {f"only.example.com/{node}": 1}
    spec = built["spec"] | {"containers": [main | {"resources": {"limits": limits}}, *others]}
    if offer:
        for obj in (*offer(name), claim(name, storageClassName=name)):
            cluster.create(obj)
        spec["volumes"] = spec.get("volumes", []) + mounting(name)["volumes"]
    return {**built, "metadata": built["metadata"] | {"name": name}, "spec": spec}


def mirror_of(cluster):
    cluster.wait(lambda: all(one["status"]["phase"] != "Pending" for one in cluster.list("PersistentVolume")))
    call, kube = cluster.sandbox.call, cluster.sandbox.kube
    found = call(live.read(kube, live.SCHEDULED_ON))
    call(live.read_ties(kube, found))
    mirror = Mirror(Settings(), found.now)
    mirror.show(found)
    return mirror


def gpuyard_accepts(mirror, probe):
    name, meta = probe["metadata"]["name"], {"labels": probe["metadata"]["labels"]}
    body = job(name, {"name": "main", "template": {"metadata": meta, "spec": probe["spec"]}})
    body["metadata"] |= {"namespace": "default", "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z"}
    mirror.put_job(body)
    mirror.settle()
    record = mirror.state.record(name)
    mirror.remove("GpuJob", body)
    mirror.settle()
    return bool(record.runs), record.message


def kube_scheduler_accepts(cluster, probe, expected):
    """A refusal that was not expected gets time to be revised: its caches may lag behind ours."""
    name = probe["metadata"]["name"]
    cluster.create(probe)

    def verdict():
        found, own = cluster.get("Pod", name), cluster.find("PersistentVolumeClaim", name)
        if found["spec"].get("nodeName") or SELECTED in (own or found)["metadata"].get("annotations", {}):
            return "yes"
        refusal = condition(found, "PodScheduled").get("message")
        assert refusal and not expected, f"{refusal}\n{probe}"
        return "no"

    accepted = cluster.wait(verdict, f"kube-scheduler to accept {name}", timeout=15) == "yes"
    bound = cluster.delete("Pod", name, grace=0)["spec"].get("nodeName")
    cluster.wait(lambda: not cluster.find("Pod", name))
    if accepted and not bound:  # kube-scheduler counts it until it has given up waiting for the volume
        fields = f"involvedObject.name={name},reason=FailedScheduling"
        cluster.wait(lambda: any("Bind plugin" in e["message"] for e in cluster.list("Event", fields=fields)))
    return accepted


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_gpuyard_and_kube_scheduler_accept_the_same_nodes(cluster, seed):
    rng, probes, verdicts = random.Random(seed), [], Counter()
    build_cluster(cluster, rng)
    for number in range(TEMPLATES):
        built, offer = template(rng)
        probes += [(aimed(cluster, built, offer, node, f"p{number}-{node}"), node, offer) for node in NODES]
    mirror = mirror_of(cluster)
    for probe, node, offer in probes:
        accepted, why = gpuyard_accepts(mirror, probe)
        assert kube_scheduler_accepts(cluster, probe, accepted) == accepted, f"{why}\n{probe}"
        if accepted and not offer:
            assert kube_scheduler_accepts(cluster, probe | {"spec": pinned(probe["spec"], node, ())}, True)
        verdicts[accepted] += 1
    assert verdicts[True] and verdicts[False]
