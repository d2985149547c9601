"""A task's pod template: what gpuyard fills in, and what it can't accept.

The API server checks the rest when the pods are tried. This covers what would be counted or placed wrongly.
"""

from collections.abc import Iterator
from typing import Any

from gpuyard.api import names
from gpuyard.api.units import QUANTITY_FORM, millis
from gpuyard.intake.lenient import Json, mapping, mappings, number, texts
from gpuyard.intake.selection import required_node_terms

_REFUSED = {
    "nodeName": "gpuyard chooses the node; use a nodeSelector or node affinity to narrow its choice",
    "schedulingGates": "a gated pod would hold GPUs without running; use spec.suspend instead",
}
_KUBE_SCHEDULER = ("default-scheduler", "gke.io/default-scheduler", "gke.io/optimize-utilization-scheduler")
_MAPPINGS = ("nodeSelector", "affinity", "resources", "overhead")
_LISTS = ("containers", "initContainers", "tolerations", "resourceClaims")
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def effective(template: Any) -> Json:
    """The template with gpuyard's defaults. It shares its parts with the original."""
    spec = mapping(template, "spec")
    return {**mapping(template), "spec": {**spec, "restartPolicy": spec.get("restartPolicy") or "Never"}}


def faults(template: Json) -> Iterator[str]:
    """What is wrong with a template as written, each as `field: problem` below the template."""
    for key in sorted(template.keys() - {"metadata", "spec"}):
        yield f"{key}: unknown field; a pod template has metadata and spec"
    yield from _shape_faults(template)
    spec = mapping(template, "spec")
    if not spec.get("containers"):
        yield "spec.containers: a pod needs at least one container"
    for key, why in _REFUSED.items():
        if spec.get(key):
            yield f"spec.{key}: {why}"
    if spec.get("schedulerName") not in (None, "", *_KUBE_SCHEDULER):
        yield "spec.schedulerName: gpuyard's pods are bound by default-scheduler; leave it out"
    if spec.get("restartPolicy") not in (None, "", "Never", "OnFailure"):
        yield "spec.restartPolicy: must be Never or OnFailure, so that the job can finish"
    for key in (names.ASSIGNED_ANNOTATION, names.FRACTION_ANNOTATION):
        if key in mapping(template, "metadata", "annotations"):
            yield f"metadata.annotations[{key}]: gpuyard chooses the devices; leave it out"
    yield from _resource_faults(spec, "spec")
    for key in ("containers", "initContainers"):
        for index, container in enumerate(mappings(spec.get(key))):
            yield from _resource_faults(container, f"spec.{key}[{index}]")
    yield from _affinity_faults(spec)


def _shape_faults(template: Json) -> Iterator[str]:
    for key in ("metadata", "spec"):
        if not isinstance(template.get(key), dict | None):
            yield f"{key}: must be a mapping"
    spec = mapping(template, "spec")
    for key in _MAPPINGS:
        if not isinstance(spec.get(key), dict | None):
            yield f"spec.{key}: must be a mapping"
    for key in _LISTS:
        if spec.get(key) is not None and mappings(spec[key]) != spec[key]:
            yield f"spec.{key}: must be a list of mappings"
    for part, key in (("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector")):
        if not isinstance(mapping(template, part).get(key), dict | None):
            yield f"{part}.{key}: must be a mapping"
        for name, value in mapping(template, part, key).items():
            if not isinstance(value, str | None):
                yield f"{part}.{key}[{name}]: must be a string; put it in quotes"


def _resource_faults(holder: Json, path: str) -> Iterator[str]:
    if not isinstance(holder.get("resources"), dict | None):
        yield f"{path}.resources: must be a mapping"
    for side, resources in mapping(holder, "resources").items():
        if side not in ("limits", "requests", "claims"):
            yield f"{path}.resources.{side}: unknown field; resources has limits and requests"
        elif side != "claims" and not isinstance(resources, dict | None):
            yield f"{path}.resources.{side}: must be a mapping"
        for name, quantity in mapping(resources).items():
            try:
                if millis(quantity) % 1000 and "/" in name:
                    yield f"{path}.resources.{side}[{name}]: must be a whole number, not {quantity}"
            except ValueError:
                yield f"{path}.resources.{side}[{name}]: {QUANTITY_FORM}, not {str(quantity)[:40]!r}"


def _affinity_faults(spec: Json) -> Iterator[str]:
    for term in required_node_terms(spec):
        for match in mappings(term.get("matchExpressions")) + mappings(term.get("matchFields")):
            path, values = f"spec.affinity.nodeAffinity, key {match.get('key')}", texts(match.get("values"))
            if match.get("operator") not in _OPERATORS:
                yield f"{path}: the operator must be one of {', '.join(_OPERATORS)}"
            elif list(values) != (match.get("values") or []):
                yield f"{path}: values must be a list of strings; put each in quotes"
            elif match["operator"] in ("Gt", "Lt") and (
                len(values) != 1 or number(values[0].lstrip("-")) is None
            ):
                yield f"{path}: {match['operator']} needs one whole number"
