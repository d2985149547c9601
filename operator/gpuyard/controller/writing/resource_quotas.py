"""Adds a gang up against its namespace's ResourceQuotas, which a dry run of one pod at a time does not."""

from collections.abc import Iterable, Sequence

from gpuyard.api.units import millis, whole
from gpuyard.intake.cost import pod_requests
from gpuyard.kube import Object

_POD_COUNTS = ("pods", "count/pods")


def shortfall(quotas: Iterable[Object], gang: Sequence[tuple[Object, int]]) -> str:
    """What the gang, as defaulted pods with their numbers, would exceed; empty if nothing.

    A pod may name a resource that it will be made `without`.
    """
    for quota in quotas:
        status = quota.get("status", {})
        pods = [(pod, count) for pod, count in gang if _in_scope(quota.get("spec", {}), pod["spec"])]
        for name, hard in sorted(status.get("hard", {}).items()):
            resource = name.removeprefix("requests.").removeprefix("limits.")
            used = status.get("used", {}).get(name, "0")
            wanted = sum(
                _charge(pod, name, resource) * count for pod, count in pods if pod.get("without") != resource
            )
            if wanted and wanted + whole(resource, millis(used)) > whole(resource, millis(hard)):
                return (
                    f"its pods would have exceeded quota: {quota['metadata']['name']}, "
                    f"requested: {name}={wanted}{'m' if resource == 'cpu' else ''}, "
                    f"used: {name}={used}, limited: {name}={hard}"
                )
    return ""


def _charge(pod: Object, name: str, resource: str) -> int:
    if name in _POD_COUNTS:
        return 1
    spec = dict(pod["spec"])
    if name.startswith("limits."):
        for key in ("containers", "initContainers"):
            spec[key] = [_at_its_limits(container) for container in spec.get(key, ())]
        spec = _at_its_limits(spec)
    return dict(pod_requests(spec)).get(resource, 0)


def _at_its_limits(holder: Object) -> Object:
    return {**holder, "resources": {"requests": holder.get("resources", {}).get("limits", {})}}


def _in_scope(quota: Object, pod: Object) -> bool:
    selectors = [{"scopeName": scope, "operator": "Exists"} for scope in quota.get("scopes", ())]
    selectors += quota.get("scopeSelector", {}).get("matchExpressions", ())
    return all(_selects(selector, pod) for selector in selectors)


def _selects(selector: Object, pod: Object) -> bool:
    """A scope that isn't known here is left to the API server."""
    scope, operator = str(selector["scopeName"]), str(selector["operator"])
    if scope == "PriorityClass":
        name = pod.get("priorityClassName")
        found = name in selector.get("values", ()) if operator in ("In", "NotIn") else bool(name)
        return found == (operator in ("In", "Exists"))
    if scope in ("Terminating", "NotTerminating"):
        return ("activeDeadlineSeconds" in pod) == (scope == "Terminating")
    if scope in ("BestEffort", "NotBestEffort"):
        holders = (pod, *pod["containers"], *pod.get("initContainers", ()))
        sized = any({"cpu", "memory"} & h.get("resources", {}).get("requests", {}).keys() for h in holders)
        return sized == (scope == "NotBestEffort")
    return False
