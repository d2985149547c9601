"""A set of manifests and deletions, matched with the live objects as the API server would store them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpuyard.api import names
from gpuyard.api.kinds import KINDS
from gpuyard.api.manifests import Manifest
from gpuyard.api.units import format_time
from gpuyard.intake.lenient import Json, conditions, mapping
from gpuyard.preview.live import SETTINGS, Live
from gpuyard.preview.merging import merged, merged_labels, merged_node_spec, omissions

_KUBELET_PODS = 110
_OURS = {kind.name: kind for kind in KINDS}
_WORDS = {word: kind.name for kind in KINDS for word in (kind.name.lower(), kind.plural, kind.short_name)} | {
    "flavor": names.FLAVOR_KIND,
    "team": names.TEAM_KIND,
    "node": "Node",
    "nodes": "Node",
}


class BadProposal(ValueError):
    """It could not be applied as it stands."""


@dataclass(frozen=True)
class Edit:
    kind: str
    name: str
    old: Json | None
    new: Json | None

    @property
    def verb(self) -> str:
        return "create" if self.old is None else "delete" if self.new is None else "change"


def edits(
    live: Live, manifests: list[Manifest], deletions: Iterable[str], prune: bool, namespace: str
) -> list[Edit]:
    """Those that change something, in the order given. Adds to `live.notes`. Raises BadProposal."""
    existing = {
        (kind, _name(kind, obj, "")): obj for kind, objects in live.objects.items() for obj in objects
    }
    newest = max((int(obj["metadata"]["resourceVersion"]) for obj in existing.values()), default=0)
    found, given, matched = [], set(), []
    for version, one in enumerate(manifests, newest + 1):
        body, meta = one.body, one.body["metadata"]
        meta = meta | {"name": meta.get("name") or f"{meta['generateName']}{version}"}
        if one.kind == names.JOB_KIND:
            meta |= {"namespace": meta.get("namespace") or namespace}
        key = (one.kind, _name(one.kind, {"metadata": meta}, namespace))
        given.add(key)
        old = existing.get(key)
        new = stored(body | {"metadata": meta}, old, live.now, version)
        if old and one.kind == names.JOB_KIND and (field := next(_frozen_fields(old, new), None)):
            raise BadProposal(f"{one.where}: GpuJob {key[1]}: spec.{field} can't be changed now")
        if old:
            matched.append((body, old))
        if old is None or _essence(one.kind, old) != _essence(one.kind, new):
            found.append(Edit(*key, old, new))
    live.notes += omissions(matched)
    doomed = dict.fromkeys(_deleted(text, namespace) for text in deletions)
    for kind, name in doomed:
        if (kind, name) not in existing or (kind, name) in given:
            problem = "it is also in the manifests" if (kind, name) in given else "there is none"
            raise BadProposal(f"--delete {kind} {name}: {problem}")
    if prune:
        kinds = {resource.kind for resource in SETTINGS}
        doomed |= dict.fromkeys(key for key in sorted(existing) if key[0] in kinds and key not in given)
    return found + [Edit(*key, existing[key], None) for key in doomed]


def _name(kind: str, obj: Json, namespace: str) -> str:
    meta = obj["metadata"]
    return (
        f"{meta.get('namespace') or namespace}/{meta['name']}"
        if kind == names.JOB_KIND
        else str(meta["name"])
    )


def _deleted(text: str, namespace: str) -> tuple[str, str]:
    word, _, name = text.partition("/")
    kind = _WORDS.get(word.lower().removesuffix(f".{names.GROUP}"))
    if not kind or not name:
        raise BadProposal(
            f"--delete {text}: must be KIND/NAME, with vc, gflavor, gresv, gj or node as the kind"
        )
    return kind, f"{namespace}/{name}" if kind == names.JOB_KIND and "/" not in name else name


def stored(body: Json, old: Json | None, now: float, version: int) -> Json:
    """The object after an apply. Labels and annotations are merged; gpuyard's specs are replaced."""
    fresh = {
        "uid": f"proposed-{version}",
        "creationTimestamp": format_time(now),
        "resourceVersion": str(version),
    }
    meta = dict(old["metadata"]) if old else body["metadata"] | fresh
    meta |= {"labels": merged_labels(body, old), "annotations": merged(body, old, "metadata", "annotations")}
    spec, status = mapping(body, "spec"), mapping(old, "status")
    if body["kind"] == "Node":
        spec, status = merged_node_spec(body, old), status or _registered(mapping(body, "status"))
    return {
        "apiVersion": body["apiVersion"],
        "kind": body["kind"],
        "metadata": meta,
        "spec": spec,
        "status": status,
    }


def _registered(status: Json) -> Json:
    """Fills in what a kubelet would: that the node is Ready, and how many pods fit."""
    offered = mapping(status, "allocatable") or mapping(status, "capacity")
    ready = str(conditions(status).get("Ready", {}).get("status", True))
    return status | {
        "allocatable": {"pods": _KUBELET_PODS} | offered,
        "conditions": [{"type": "Ready", "status": ready}],
    }


def _spec(kind: str, obj: Json) -> Json:
    """With its defaults, so that leaving one out is no change."""
    if kind not in _OURS:
        return mapping(obj, "spec") if kind == "Node" else {}
    try:
        whole = {"apiVersion": names.API_VERSION, "kind": kind, "spec": mapping(obj, "spec")}
        return mapping(_OURS[kind].model.model_validate(whole).model_dump(by_alias=True), "spec")
    except ValueError:
        return mapping(obj, "spec")


def _essence(kind: str, obj: Json) -> object:
    return _spec(kind, obj), mapping(obj, "metadata", "labels"), mapping(obj, "metadata", "annotations")


def _frozen_fields(old: Json, new: Json) -> Iterator[str]:
    status = mapping(old, "status")
    placed = status.get("placement") or status.get("finishedAt")
    before, after = _spec(names.JOB_KIND, old), _spec(names.JOB_KIND, new)
    if mapping(before, "array").get("indexes") != mapping(after, "array").get("indexes"):
        return iter(["array.indexes"])
    fields = ("user", *(_OURS[names.JOB_KIND].fixed if placed else ()))
    return (field for field in fields if before.get(field) != after.get(field))
