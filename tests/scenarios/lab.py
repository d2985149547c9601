"""The lab server under each way of assigning devices, and what its pods were really given."""

from pathlib import Path

import yaml

from gpuyard.cli.inventory import Strategy, annotation
from gpuyard.sandbox import gpu_node
from gpuyard.sandbox.devices import Cards, device_classes
from tests.controller.yard import manifest
from tests.scenarios.stage import task

ROOT = Path(__file__).parents[2]
SLICE = "nvidia.com/mig-2g.20gb"
SERVER = Cards("lab-server", 4, ("2g.20gb",) * 3)
EXACT = ("DRA", "VisibleDevices")
BOB, CAROL, DAN = (f"{name}@example.edu" for name in ("bob", "carol", "dan"))


def asking(gpus=1, replicas=1, resource=SLICE, **limits):
    built = task(replicas, 0)
    wanted = limits | ({resource: gpus} if gpus else {})
    built["template"]["spec"]["containers"][0]["resources"] = {"limits": wanted}
    return built


def lab_team(gpus=12, workspaces=False, **people):
    """The team of samples/lab, named a and in the default namespace."""
    spec = list(yaml.safe_load_all((ROOT / "samples/lab/lab.yaml").read_text()))[1]["spec"]
    spec["quotas"][0]["gpus"] = gpus
    spec["people"] = {key: value for key, value in (spec["people"] | people).items() if value}
    for group in () if workspaces else spec["people"]["groups"]:
        del group["workspace"]
    return manifest("VirtualCluster", "a", spec | {"namespaces": ["default"]})


def hardware(mode, cards=SERVER):
    """For `Stage.configure`. Only under Count does the node have the extended resource."""
    if mode == "Count":
        return [[gpu_node(cards.node, 0, resources={SLICE: cards.count * len(cards.profiles)})]]
    if mode == "DRA":
        return [[gpu_node(cards.node, 0)], *device_classes(), *cards.resource_slices()]
    pairs = [f"{n},{n + 1}" for n in range(0, cards.count - 1, 2)]
    inventory = annotation(cards.listing() + cards.memories(), Strategy.MIXED, pairs)
    return [[gpu_node(cards.node, 0, annotations={"gpuyard.io/devices": inventory})]]


def slices(mode, **devices):
    usual = {"Count": {"unitsPerCard": 3}, "DRA": {"deviceClassName": "mig.nvidia.com"}}.get(mode, {})
    spec = {"resourceName": SLICE, "devices": {"assignment": mode, **usual, **devices}}
    return manifest("ResourceFlavor", "a100-slice", spec)


def seen(stage, name):
    """For each container of a job, the UUIDs that kube-scheduler allocated or that its variable names."""
    uuids = {
        (published["spec"]["pool"]["name"], device["name"]): device["attributes"]["uuid"]["string"]
        for published in stage.cluster.list("ResourceSlice")
        for device in published["spec"]["devices"]
    }
    found = []
    for pod in stage.pods(name):
        allocated = {}
        for claim in pod["spec"].get("resourceClaims", ()):
            status = stage.cluster.get("ResourceClaim", claim["resourceClaimName"])["status"]
            results = status["allocation"]["devices"]["results"]
            allocated |= {one["request"]: uuids[one["pool"], one["device"]] for one in results}
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
            values = [v["value"] for v in container["env"] if v["name"] == "NVIDIA_VISIBLE_DEVICES"]
            visible = {uuid for value in values for uuid in value.split(",")} - {"void"}
            found.append(
                visible | {allocated[c["request"]] for c in container["resources"].get("claims", ())}
            )
    return found


def held(stage, *names):
    return {uuid for name in names for container in seen(stage, name) for uuid in container}
