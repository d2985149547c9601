"""Simulated nodes: how one is made, and what its kubelet and the node-lifecycle controller would write."""

from collections.abc import Mapping
from datetime import UTC, datetime

from gpuyard.kube import Object

PREFIX = "sandbox.gpuyard.io/"
SILENT = PREFIX + "silent"
READY = PREFIX + "ready"
DEFAULT_PRODUCT = "NVIDIA-H100-80GB-HBM3"

_BASICS = {"cpu": "128", "memory": "1Ti", "ephemeral-storage": "4Ti", "pods": "110"}
_REASONS = {"True": "KubeletReady", "False": "KubeletNotReady", "Unknown": "NodeStatusUnknown"}
_TAINTS = {"False": "node.kubernetes.io/not-ready", "Unknown": "node.kubernetes.io/unreachable"}
_CORDON = "node.kubernetes.io/unschedulable"


def gpu_node(
    name: str,
    gpus: int = 8,
    *,
    product: str = DEFAULT_PRODUCT,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    resources: Mapping[str, str | int] | None = None,
    taints: list[Object] | None = None,
) -> Object:
    """A Ready node, labelled as NVIDIA's feature discovery would. `resources` adds to or replaces its own."""
    capacity, nvidia = dict(_BASICS), {}
    if gpus:
        capacity["nvidia.com/gpu"] = str(gpus)
        nvidia = {"present": "true", "product": product, "count": str(gpus)}
    capacity |= {resource: str(amount) for resource, amount in (resources or {}).items()}
    all_labels = _own_labels(name) | {f"nvidia.com/gpu.{key}": value for key, value in nvidia.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {**all_labels, **(labels or {})},
            "annotations": dict(annotations or {}),
        },
        "spec": {"taints": taints or []},
        "status": {"capacity": capacity, "allocatable": dict(capacity), "conditions": [_condition("True")]},
    }


def is_silent(node: Object) -> bool:
    return _annotation(node, SILENT) == "True"


def fails_pods(node: Object) -> bool:
    return _annotation(node, PREFIX + "fail-pods") == "True"


def readiness(node: Object) -> str | None:
    """The Ready status that the node should have. None for a silent node that is to be left as it is."""
    wanted = _annotation(node, READY)
    return wanted if wanted in _REASONS else None if is_silent(node) else "True"


def status_patch(node: Object) -> Object:
    """A merge patch for what is missing or wrong in the node's status; empty if nothing is."""
    ready, status = readiness(node), node.get("status", {})
    if ready is None:
        return {}
    patch: Object = {}
    for field in ("capacity", "allocatable"):
        known = _BASICS | status.get("allocatable", {}) | status.get("capacity", {})
        if missing := {name: known[name] for name in _BASICS if name not in status.get(field, {})}:
            patch[field] = missing
    conditions = status.get("conditions", [])
    if not any(c["type"] == "Ready" and c["status"] == ready for c in conditions):
        patch["conditions"] = [*(c for c in conditions if c["type"] != "Ready"), _condition(ready)]
    return patch and {"status": patch}


def spec_patch(node: Object) -> Object:
    """The same for its well-known labels and taints."""
    ready, spec, meta = readiness(node), node.get("spec", {}), node["metadata"]
    if ready is None:
        return {}
    patch: Object = {}
    if labels := {k: v for k, v in _own_labels(meta["name"]).items() if k not in meta.get("labels", {})}:
        patch["metadata"] = {"labels": labels}
    wanted = {(_TAINTS[ready], effect) for effect in ("NoSchedule", "NoExecute") if ready in _TAINTS}
    if spec.get("unschedulable"):
        wanted.add((_CORDON, "NoSchedule"))
    taints = spec.get("taints", [])
    ours = [taint for taint in taints if taint["key"] in (_CORDON, *_TAINTS.values())]
    if {(taint["key"], taint["effect"]) for taint in ours} != wanted:
        added = [{"key": key, "effect": effect, "timeAdded": timestamp()} for key, effect in sorted(wanted)]
        patch["spec"] = {"taints": [taint for taint in taints if taint not in ours] + added}
    return patch


def timestamp(seconds: float | None = None) -> str:
    instant = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return instant.strftime("%Y-%m-%dT%H:%M:%SZ")


def _annotation(node: Object, key: str) -> str:
    return str(node["metadata"].get("annotations", {}).get(key, "")).strip().capitalize()


def _own_labels(name: str) -> dict[str, str]:
    hostname = name[:63].rstrip("-.")
    return {"kubernetes.io/hostname": hostname, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}


def _condition(ready: str) -> Object:
    now = timestamp()
    return {
        "type": "Ready",
        "status": ready,
        "reason": _REASONS[ready],
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }
