"""The objects that make a node autoscaler add nodes: placeholder pods, or a ProvisioningRequest."""

from dataclasses import asdict

from gpuyard.api import names
from gpuyard.api.flavor import FlavorSpec
from gpuyard.engine.plan import Purchase
from gpuyard.kube import Object, resources

ORDER = f"{names.GROUP}/order"
"""An annotation: `<UID of the GpuJob>/<when it asked>/<which of its purchases>`."""
_FOR = f"{names.GROUP}/for"
_NOBODY = 65534


def placeholder(name: str, order: str, job: str, purchase: Purchase, flavor: FlavorSpec) -> Object:
    """It takes all of a new node's GPUs. Once bound, it keeps the node until the gang has the others."""
    meta = _meta(name, names.SYSTEM_NAMESPACE, order, purchase)
    meta["annotations"] |= names.PROTECTION | {_FOR: job}
    spec = _pod_spec(purchase, flavor) | {"priorityClassName": names.PLACEHOLDER_CLASS}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def request(name: str, order: str, job: Object, purchase: Purchase, flavor: FlavorSpec) -> Object:
    """An autoscaler first fits it on the nodes that are idle, so it asks for those too."""
    assert flavor.autoscale is not None
    meta = _meta(name, job["namespace"], order, purchase) | _owned(names.API_VERSION, names.JOB_KIND, job)
    pods = {"podTemplateRef": {"name": name}, "count": purchase.nodes + purchase.idle}
    spec = {"provisioningClassName": flavor.autoscale.provisioning_class_name, "podSets": [pods]}
    kind = resources.PROVISIONING_REQUESTS
    return {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": meta, "spec": spec}


def template(request_meta: Object, purchase: Purchase, flavor: FlavorSpec) -> Object:
    """The one that a stored request names. It goes when that does."""
    meta, kind = {key: request_meta[key] for key in ("name", "namespace")}, resources.PROVISIONING_REQUESTS
    meta |= _owned(kind.api_version, kind.kind, request_meta)
    return {"metadata": meta, "template": {"spec": _pod_spec(purchase, flavor)}}


def _meta(name: str, namespace: str, order: str, purchase: Purchase) -> Object:
    labels = {names.PLACEHOLDER_LABEL: purchase.flavor}
    return {"name": name, "namespace": namespace, "labels": labels, "annotations": {ORDER: order}}


def _owned(api_version: str, kind: str, by: Object) -> Object:
    return {
        "ownerReferences": [{"apiVersion": api_version, "kind": kind, "name": by["name"], "uid": by["uid"]}]
    }


def _pod_spec(purchase: Purchase, flavor: FlavorSpec) -> Object:
    assert flavor.autoscale is not None
    amounts = {name: f"{amount}{'m' * (name == 'cpu')}" for name, amount in purchase.requests}
    container = {
        "name": "placeholder",
        "image": flavor.autoscale.placeholder_image,
        "command": ["sleep", str(2**31 - 1)],
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    confined = {"runAsNonRoot": True, "runAsUser": _NOBODY, "seccompProfile": {"type": "RuntimeDefault"}}
    tolerations = [one.model_dump(by_alias=True, exclude_defaults=True) for one in flavor.tolerations]
    tolerations += [{k: v for k, v in asdict(one).items() if v} for one in purchase.tolerations]
    spec = {
        "containers": [container],
        "nodeSelector": flavor.node_labels,
        "tolerations": tolerations,
        "securityContext": confined,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    if terms := [{"matchExpressions": [asdict(need) for need in term]} for term in purchase.affinity]:
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    return spec
