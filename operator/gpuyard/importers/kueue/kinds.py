"""JobSets, TrainJobs and the other kinds of the table, from Kueue's queues into gpuyard's."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpuyard.adoption.expressions import Scope
from gpuyard.adoption.members import gated_spec
from gpuyard.adoption.table import SHIPPED, Row
from gpuyard.importers.kueue.jobs import KUEUE, annotations_of, joined, metadata_of, team_for
from gpuyard.importers.kueue.teams import LocalQueues
from gpuyard.importers.source import Field
from gpuyard.intake.errors import Invalid


def object_for(
    root: Field, local_queues: LocalQueues, priorities: Mapping[str, int]
) -> dict[str, Any] | None:
    row = SHIPPED[root["kind"].text()]
    if (team := team_for(root, root, local_queues)) is None:
        return None
    if not root["spec"].entries():
        root["spec"].fail("is required")
    annotations = annotations_of(root, priorities)
    metadata = metadata_of(root["metadata"])
    spec = _kept(root["spec"])
    if row.groups:
        _gate(root, spec, row.groups.worker_template, team, annotations)
    else:
        metadata = joined(metadata, team, annotations)
        _suspend(root, spec, row)
    return {"apiVersion": row.api_version, "kind": row.kind, "metadata": metadata, "spec": spec}


def _kept(field: Field) -> Any:
    """All but what is Kueue's, at any depth."""
    key = field.path[-1]
    if key == "metadata":
        return metadata_of(field)
    if key == "schedulingGates":
        return [{"name": one["name"].text()} for one in field.items() if not _is_kueues(one, one["name"])]
    if isinstance(field.raw, list) and field.raw:
        patches = key == "runtimePatches"
        return [_kept(one) for one in field.items() if not (patches and _is_kueues(one, one["manager"]))]
    if isinstance(field.raw, dict) and field.raw:
        entries = field.entries().items()
        return {
            name: _kept(one) for name, one in entries if not (name == "managedBy" and _is_kueues(one, one))
        }
    return field.take()


def _is_kueues(field: Field, name: Field) -> bool:
    if kueues := str(name.raw).startswith(KUEUE):
        field.drop("only Kueue acts on this")
    return kueues


def _suspend(root: Field, spec: dict[str, Any], row: Row) -> None:
    *steps, last = row.suspend.split(".")[1:]
    field = root["spec"]
    for step in steps:
        field = field[step]
        spec[step] = dict(spec[step]) if field.entries() else {}
        spec = spec[step]
    spec[last] = True
    for refusal in row.refuse:
        with suppress(Invalid):  # The API server names such a fault better.
            if Scope(root.raw).read(refusal.when, bool):
                root["spec"].to_do(f"it can't be queued until you change this: {refusal.because}")


def _gate(root: Field, spec: dict[str, Any], worker_template: str, team: str, notes: dict[str, str]) -> None:
    """The pods of such a kind join by themselves."""
    _, holder, worker = worker_template.split(".")
    if not (pod := root["spec"][holder][worker]["spec"]).entries():
        pod.fail("is required")
    for template in spec[holder].values():
        if isinstance(template, dict) and isinstance(template.get("spec"), dict):
            template["metadata"] = joined(template.get("metadata") or {}, team, notes)
            template["spec"] = gated_spec(template["spec"])
