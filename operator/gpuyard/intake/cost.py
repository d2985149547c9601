"""What a pod costs its node, by the rules of kube-scheduler and the API server's defaulting.

Sums are made in thousandths and rounded once. A quantity that can't be read counts as absent.
"""

from collections.abc import Callable
from typing import Any

from gpuyard.api.units import millis, whole
from gpuyard.engine.model import PORT, Amounts
from gpuyard.intake.lenient import Json, conditions, mapping, mappings, shared, text

_Millis = dict[str, int]


def pod_requests(pod_spec: Json, pod_status: Json | None = None) -> Amounts:
    """The cost of a pod or a template. With a status, a resize in flight counts at its larger size."""
    total = _at_peak(pod_spec, _requests)
    if pod_status:
        total = _with_resize(total, pod_spec, pod_status)
    if whole_pod := mapping(pod_spec, "resources"):
        for name, amount in _pod_level(whole_pod, "limits").items():
            if name not in total or name.startswith("hugepages-"):
                total[name] = amount
        total |= _pod_level(whole_pod, "requests")
    _add(total, _read(pod_spec.get("overhead")))
    return _rounded(total | dict.fromkeys(("pods", *_host_ports(pod_spec)), 1000))


def pod_limits(pod_spec: Json) -> Amounts:
    """A pod's `cpu` and `memory` limits. A pod or container without one counts with its request."""
    whole_pod = mapping(pod_spec, "resources")
    total = _raise_to(_at_peak(pod_spec, _limits), _pod_level(whole_pod, "requests"))
    total |= {name: limit for name, limit in _pod_level(whole_pod, "limits").items() if limit}
    return _rounded({name: total[name] for name in ("cpu", "memory") if name in total})


def amounts(resources: Any) -> Amounts:
    """A resource list in the engine's units. Zeros stay."""
    return shared(tuple(sorted((name, whole(name, amount)) for name, amount in _read(resources).items())))


def _rounded(total: _Millis) -> Amounts:
    return shared(tuple(sorted((name, whole(name, amount)) for name, amount in total.items() if amount)))


def _read(resources: Any) -> _Millis:
    found = {}
    for name, quantity in mapping(resources).items():
        try:
            found[name] = millis(quantity)
        except ValueError:
            continue
    return found


def _requests(container: Json) -> _Millis:
    resources = mapping(container, "resources")
    return _read(resources.get("limits")) | _read(resources.get("requests"))


def _limits(container: Json) -> _Millis:
    resources = mapping(container, "resources")
    return _read(resources.get("requests")) | _read(resources.get("limits"))


def _pod_level(resources: Json, side: str) -> _Millis:
    stated = _read(resources.get(side)).items()
    return {name: n for name, n in stated if name in ("cpu", "memory") or name.startswith("hugepages-")}


def _add(total: _Millis, more: _Millis) -> _Millis:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise_to(total: _Millis, floor: _Millis) -> _Millis:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
    return total


def _is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


def _at_peak(pod_spec: Json, need: Callable[[Json], _Millis]) -> _Millis:
    """The most that runs at once: an init container runs beside the sidecars before it."""
    running: _Millis = {}
    peak: _Millis = {}
    for container in mappings(pod_spec.get("initContainers")):
        if _is_sidecar(container):
            _add(running, need(container))
        else:
            _raise_to(peak, _add(need(container), running))
    for container in mappings(pod_spec.get("containers")):
        _add(running, need(container))
    return _raise_to(running, peak)


def _with_resize(wanted: _Millis, pod_spec: Json, pod_status: Json) -> _Millis:
    held = {
        text(status.get("name")): _raise_to(
            _read(status.get("allocatedResources")), _read(mapping(status, "resources", "requests"))
        )
        for key in ("containerStatuses", "initContainerStatuses")
        for status in mappings(pod_status.get(key))
        if "allocatedResources" in status or "resources" in status
    }
    if not held:
        return wanted
    actual = _at_peak(pod_spec, lambda c: _requests(c) | held.get(text(c.get("name")), {}))
    infeasible = conditions(pod_status).get("PodResizePending", {}).get("reason") == "Infeasible"
    return actual if infeasible else _raise_to(actual, wanted)


def _host_ports(pod_spec: Json) -> list[str]:
    sidecars = filter(_is_sidecar, mappings(pod_spec.get("initContainers")))
    found = []
    for container in (*mappings(pod_spec.get("containers")), *sidecars):
        for port in mappings(container.get("ports")):
            number = port.get("hostPort") or (pod_spec.get("hostNetwork") and port.get("containerPort"))
            if number and isinstance(number, int):
                found.append(f"{PORT}{text(port.get('protocol')) or 'TCP'}/{number}")
    return found
