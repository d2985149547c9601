"""Where a claim can be mounted, by the rules of kube-scheduler's VolumeBinding and VolumeZone plugins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuyard.engine.matching import NAME, selects
from gpuyard.engine.model import Labels, Requirement, Terms
from gpuyard.intake.cost import amounts
from gpuyard.intake.lenient import Json, labels, mapping, mappings, shared, text, texts
from gpuyard.intake.selection import label_selector, node_term

_BETA, _STABLE = "failure-domain.beta.kubernetes.io/", "topology.kubernetes.io/"
_ZONAL = tuple(prefix + name for prefix in (_BETA, _STABLE) for name in ("zone", "region"))
_UNZONED = tuple(Requirement(key, "DoesNotExist") for key in _ZONAL)
_ANY_NODE: Terms = ((),)


class Unusable(Exception):
    """No node can mount it now. The text completes "the claim NAME ..."."""


@dataclass(frozen=True, slots=True)
class Claim:
    class_name: str | None
    """None for that of a template, which gets the default."""
    size: int
    modes: tuple[str, ...]
    kind: tuple[str, str]
    """Its volume mode and attributes class."""
    selector: tuple[Requirement, ...] = ()
    volume: str = ""
    bound: bool = False
    node: str = ""
    """For which it is being provisioned."""
    fault: str = ""


@dataclass(frozen=True, slots=True)
class _Volume:
    class_name: str
    size: int
    modes: tuple[str, ...]
    kind: tuple[str, str]
    labels: Labels
    nodes: Terms
    claim: str
    available: bool
    spent: bool
    nfs: bool


def read_claim(obj: Json) -> Claim:
    meta, spec = mapping(obj, "metadata"), mapping(obj, "spec")
    notes, lost = mapping(meta, "annotations"), mapping(obj, "status").get("phase") == "Lost"
    named = notes.get("volume.beta.kubernetes.io/storage-class", spec.get("storageClassName"))
    return Claim(
        text(named) if named is not None or "uid" in meta else None,
        _size(mapping(spec, "resources", "requests").get("storage")),
        shared(texts(spec.get("accessModes"))),
        _kind(spec),
        label_selector(mapping(spec, "selector")),
        text(spec.get("volumeName")),
        "pv.kubernetes.io/bind-completed" in notes,
        text(notes.get("volume.kubernetes.io/selected-node")),
        "has lost its volume" if lost else "is being deleted" if "deletionTimestamp" in meta else "",
    )


def _size(quantity: object) -> int:
    return dict(amounts({"storage": quantity})).get("storage", 0)


def _kind(spec: Json) -> tuple[str, str]:
    return shared((text(spec.get("volumeMode")) or "Filesystem", text(spec.get("volumeAttributesClassName"))))


def _read_volume(obj: Json) -> _Volume:
    meta, spec = mapping(obj, "metadata"), mapping(obj, "spec")
    terms = mappings(mapping(spec, "nodeAffinity", "required").get("nodeSelectorTerms"))
    # kube-scheduler matches a volume against a node's labels alone, so every field matches.
    nodes = (
        node_term({**t, "matchFields": None}) if t.get("matchExpressions") or not t else () for t in terms
    )
    ref = mapping(spec, "claimRef")
    return _Volume(
        text(
            mapping(meta, "annotations").get(
                "volume.beta.kubernetes.io/storage-class", spec.get("storageClassName")
            )
        ),
        _size(mapping(spec, "capacity").get("storage")),
        shared(texts(spec.get("accessModes"))),
        _kind(spec),
        shared(labels(meta.get("labels"))),
        shared(tuple(nodes)) or _ANY_NODE,
        f"{ref.get('namespace')}/{ref.get('name')}" if ref else "",
        mapping(obj, "status").get("phase") == "Available",
        mapping(obj, "status").get("phase") in ("Released", "Failed") or "deletionTimestamp" in meta,
        "nfs" in spec,
    )


class Storage:
    """Each setter takes an object's key, with its new state or None when it is gone."""

    def __init__(self) -> None:
        self.claims: dict[str, Claim] = {}
        self._volumes: dict[str, _Volume] = {}
        self._available: dict[str, _Volume] = {}
        self._kept: dict[str, _Volume] = {}
        """By the claim that each is set aside for, or is being bound to."""
        self._classes: dict[str, Json] = {}
        self._tracked: set[str] = set()
        """The drivers that publish their capacity."""
        self._capacities: dict[str, tuple[str, int, tuple[Requirement, ...]]] = {}

    def set_claim(self, key: str, obj: Json | None) -> bool:
        """Returns whether that is news."""
        old = self.claims.pop(key, None)
        self.claims |= {key: read_claim(obj)} if obj else {}
        return self.claims.get(key) != old

    def set_volume(self, name: str, obj: Json | None) -> tuple[set[str], bool]:
        """Returns the claims that this concerns, and whether it concerns all unbound ones too."""
        old, new = self._volumes.pop(name, None), _read_volume(obj) if obj else None
        self._available.pop(name, None)
        self._volumes |= {name: new} if new else {}
        self._available |= {name: new} if new and new.available else {}
        if old and self._kept.get(old.claim) is old:
            del self._kept[old.claim]
        self._kept |= {new.claim: new} if new and new.claim else {}
        both = [one for one in (old, new) if one and old != new]
        return {one.claim for one in both}, any(one.available and not one.claim for one in both)

    def set_class(self, name: str, obj: Json | None) -> None:
        self._classes.pop(name, None)
        self._classes |= {name: obj} if obj else {}

    def set_driver(self, name: str, obj: Json | None) -> None:
        self._tracked.discard(name)
        self._tracked |= {name} if mapping(obj, "spec").get("storageCapacity") else set()

    def set_capacity(self, key: str, obj: Json | None) -> None:
        self._capacities.pop(key, None)
        if obj and isinstance(obj.get("nodeTopology"), dict):
            most = _size(obj.get("maximumVolumeSize", obj.get("capacity")))
            self._capacities[key] = (
                text(obj.get("storageClassName")),
                most,
                label_selector(obj["nodeTopology"]),
            )

    def mode(self, key: str) -> str:
        """The access mode that limits who shares it, if one does. NFS is not attached, and has no limit."""
        claim = self.claims.get(key)
        volume = self._volumes.get(claim.volume) if claim else None
        if claim and "ReadWriteOncePod" in claim.modes:
            return "ReadWriteOncePod"
        alone = claim and (volume.modes if volume else claim.modes) == ("ReadWriteOnce",)
        return "ReadWriteOnce" if alone and not (volume and volume.nfs) else ""

    def places(self, key: str) -> list[Terms]:
        """Selectors that must all hold. Raises Unusable."""
        claim = self.claims.get(key)
        if claim is None or claim.fault:
            raise Unusable(claim.fault if claim else "does not exist")
        if not (claim.volume and claim.bound):
            if claim.volume or not self._waits_for_a_pod(claim):
                raise Unusable(f"is not bound yet{self._hint(claim)}")
            return self._unbound(key, claim)
        if (volume := self._volumes.get(claim.volume)) is None:
            raise Unusable(f"is bound to the volume {claim.volume}, which does not exist")
        return [terms for terms in (volume.nodes, *_zones(volume)) if () not in terms]

    def places_of_new(self, claim: Claim) -> list[Terms]:
        """For one that is made with its pod. Unless its class waits for the pod, nobody can know."""
        if claim.class_name is None:
            defaults = (one["metadata"] for one in self._classes.values() if _is_default(one))
            newest = max(defaults, key=lambda meta: meta.get("creationTimestamp", ""), default={"name": ""})
            claim = replace(claim, class_name=newest["name"])
        return self._unbound("", claim) if self._waits_for_a_pod(claim) else []

    def _waits_for_a_pod(self, claim: Claim) -> bool:
        return (
            self._classes.get(claim.class_name or "", {}).get("volumeBindingMode") == "WaitForFirstConsumer"
        )

    def _hint(self, claim: Claim) -> str:
        if claim.volume or claim.class_name in self._classes:
            return ""
        return (
            f", and there is no StorageClass {claim.class_name}"
            if claim.class_name
            else ", and has no StorageClass"
        )

    def _unbound(self, key: str, claim: Claim) -> list[Terms]:
        terms = list(self._provisionable(claim))
        if claim.node:
            terms = [(*term, Requirement(NAME, "In", (claim.node,))) for term in terms]
        else:
            own = self._kept.get(key)
            free = (one for one in self._available.values() if _serves(one, claim))
            terms += [term for one in ([own] if own and _holds(own, claim) else free) for term in one.nodes]
        if not terms:
            raise Unusable(f"has no free volume or room in its StorageClass {claim.class_name}")
        return [] if () in terms else [shared(tuple(sorted(set(terms), key=str)))]

    def _provisionable(self, claim: Claim) -> Iterator[tuple[Requirement, ...]]:
        class_ = self._classes[claim.class_name or ""]
        if class_.get("provisioner") == "kubernetes.io/no-provisioner":
            return
        rooms: list[tuple[Requirement, ...]] = [()]
        if class_.get("provisioner") in self._tracked:
            known = self._capacities.values()
            rooms = [nodes for name, most, nodes in known if name == claim.class_name and most >= claim.size]
        for allowed in mappings(class_.get("allowedTopologies")) or [{}]:
            needs = mappings(allowed.get("matchLabelExpressions"))
            term = tuple(Requirement(text(one.get("key")), "In", texts(one.get("values"))) for one in needs)
            yield from (term + room for room in rooms)


def _is_default(class_: Json) -> bool:
    return (
        mapping(class_, "metadata", "annotations").get("storageclass.kubernetes.io/is-default-class")
        == "true"
    )


def _holds(volume: _Volume, claim: Claim) -> bool:
    fits = volume.size >= claim.size and (volume.kind, volume.class_name) == (claim.kind, claim.class_name)
    return fits and not volume.spent


def _serves(volume: _Volume, claim: Claim) -> bool:
    return (
        not volume.claim
        and _holds(volume, claim)
        and set(claim.modes) <= set(volume.modes)
        and selects(claim.selector, dict(volume.labels))
    )


def _zones(volume: _Volume) -> Iterator[Terms]:
    """A node that is in no zone passes, and one without an old label is judged by the new one."""
    for key, value in volume.labels:
        if key in _ZONAL and all(zones := tuple(zone.strip() for zone in value.split("__"))):
            newer = Requirement(key, "DoesNotExist"), Requirement(key.replace(_BETA, _STABLE), "In", zones)
            yield _UNZONED, (Requirement(key, "In", zones),), newer
