"""Each admission policy is there, is bound, is this version's, and refuses what it should."""

from gpuyard import shipped
from gpuyard.api import names
from gpuyard.doctor.drift import difference
from gpuyard.doctor.findings import FINE, REINSTALL, Finding, attempt, broken, warning, worst
from gpuyard.intake.lenient import mapping, mappings
from gpuyard.kube import ApiError, Client, Object, resources

_QUEUE_POLICY = "gpuyard-require-queue"
_INERT = (
    "it let a forbidden dry run pass; undo any edit of it or its binding, and see that the API server "
    "runs the admission plugin ValidatingAdmissionPolicy"
)


async def check(kube: Client, namespace: str) -> dict[str, Finding]:
    stored = {one["metadata"]["name"]: one for one in await kube.list(resources.ADMISSION_POLICIES)}
    bindings = await kube.list(resources.ADMISSION_POLICY_BINDINGS)
    usual = {one["spec"]["policyName"]: one for one in shipped.objects(resources.ADMISSION_POLICY_BINDINGS)}
    found = {}
    for wanted in shipped.objects(resources.ADMISSION_POLICIES):
        name = wanted["metadata"]["name"]
        denying = [
            binding
            for binding in bindings
            if binding["spec"]["policyName"] == name and "Deny" in binding["spec"]["validationActions"]
        ]
        if name not in stored:
            finding = broken(f"it is missing; {REINSTALL}")
        elif not denying:
            finding = broken(f"it refuses nothing, since no binding has the action Deny; {REINSTALL}")
        else:
            steps = _as_shipped(wanted, stored[name]), _as_widely_bound(usual[name], denying)
            finding = worst((*steps, await attempt(_acts(kube, name, namespace))), "it is in force")
        found[f"policy {name}"] = finding
    return found


def _as_shipped(wanted: Object, stored: Object) -> Finding:
    for fault in mappings(mapping(stored, "status", "typeChecking").get("expressionWarnings")):
        return warning(f"the API server finds fault with {fault['fieldRef']}; correct it, or {REINSTALL}")
    if path := difference(wanted["spec"], stored["spec"]):
        return warning(f"it differs from this version's at {path}; unless you meant that, {REINSTALL}")
    return FINE


def _as_widely_bound(wanted: Object, bindings: list[Object]) -> Finding:
    reach = mapping(wanted, "spec", "matchResources")
    if all(difference(reach, mapping(binding, "spec", "matchResources")) for binding in bindings):
        return warning(f"its binding has other matchResources; unless you meant that, {REINSTALL}")
    return FINE


async def _acts(kube: Client, name: str, namespace: str) -> Finding:
    """The other policies have no such test, since they rightly refuse an admin nothing."""
    if name == names.IDENTITY_POLICY and not await shipped.refuses_forgery(kube, namespace):
        return broken(_INERT)
    if name == _QUEUE_POLICY:
        strict = await kube.list(resources.NAMESPACES, labels=f"{names.GROUP}/require-queue=true")
        if strict and not await _refuses_bypass(kube, strict[0]["metadata"]["name"]):
            return broken(_INERT)
    return FINE


async def _refuses_bypass(kube: Client, namespace: str) -> bool:
    """Not even an admin may create an ungated GPU pod that belongs to another controller."""
    pod = shipped.probe_pod({"nvidia.com/gpu": "1"})
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "none", "uid": "0", "controller": True}
    pod["metadata"]["ownerReferences"] = [owner]
    try:
        await kube.create(resources.PODS, pod, namespace, dry_run=True)
    except ApiError as error:
        if f"'{_QUEUE_POLICY}'" not in error.message:
            raise
        return True
    return False
