"""A pod's own ResourceClaims. Those for other devices pass through; those for GPUs would escape quotas."""

import re
from collections.abc import Container, Iterator

from gpuyard.engine.model import Terms, Volume
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, mapping, mappings, shared, text
from gpuyard.intake.selection import node_term

_OF_GPUS = re.compile(r"(^|[-.])(v?gpu|mig)($|[-.])")
_FIELDS = {"resourceClaimName": "ResourceClaim", "resourceClaimTemplateName": "ResourceClaimTemplate"}


def named(namespace: str, pod_spec: Json) -> Iterator[str]:
    """As `kind namespace/name`."""
    for entry in mappings(pod_spec.get("resourceClaims")):
        yield from (
            f"{kind} {namespace}/{entry[field]}" for field, kind in _FIELDS.items() if entry.get(field)
        )


class DeviceClaims:
    def __init__(self) -> None:
        self._known: dict[str, tuple[tuple[str, ...], Terms]] = {}
        """The classes that each asks for, and the nodes of its devices if it has some."""

    def set(self, name: str, obj: Json | None) -> bool:
        """Returns whether that is news."""
        old = self._known.pop(name, None)
        if obj:
            spec = mapping(obj, "spec", "spec") or mapping(obj, "spec")
            requests = mappings(mapping(spec, "devices").get("requests"))
            ways = (
                way
                for one in requests
                for way in (mapping(one, "exactly"), *mappings(one.get("firstAvailable")))
            )
            terms = mappings(mapping(obj, "status", "allocation", "nodeSelector").get("nodeSelectorTerms"))
            classes = tuple(text(way.get("deviceClassName")) for way in ways if way)
            self._known[name] = shared(classes), shared(tuple(map(node_term, terms)))
        return self._known.get(name) != old

    def places(self, name: str, gpu_classes: Container[str]) -> list[Volume]:
        """Raises Invalid."""
        if name not in self._known:
            raise Invalid(f"there is no {name}")
        classes, nodes = self._known[name]
        for class_ in classes:
            if class_ in gpu_classes or _OF_GPUS.search(class_):
                raise Invalid(
                    f"the {name} asks for GPUs ({class_}), which can't be counted against a quota; "
                    "ask for them as a resource limit such as nvidia.com/gpu"
                )
        return [Volume(f"the {name}", nodes)] if nodes else []
