"""The table of other controllers' kinds: the rows that are shipped, and those of an admin's ConfigMap."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo, model_validator

from gpuyard.adoption.expressions import Scope, at, compiled
from gpuyard.api.fields import SUBDOMAIN, LabelKey, Model, ShortName, describe
from gpuyard.api.job import KindName
from gpuyard.intake.lenient import Json, conditions, mapping, text
from gpuyard.kube import Resource

OWN_KINDS = ("Job", "Pod", "Gang", "GpuJob")


def _as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int) else value


def _parses(expression: str, info: ValidationInfo) -> str:
    try:
        if info.context == "admin":  # Checking the shipped ones would load CEL at every start.
            compiled(expression)
    except ValueError as error:
        raise ValueError(f"is not valid CEL: {str(error).partition('ERROR: ')[2].splitlines()[:1]}") from None
    return expression


Expression = Annotated[str, Field(max_length=4096), BeforeValidator(_as_text), AfterValidator(_parses)]
FieldPath = Annotated[str, Field(max_length=256, pattern=r"^[\w-]+(\.[\w-]+)*$")]


class Exclusive(Model):
    """Each copy, or group, has a domain to itself."""

    topology_key: Expression
    key_label: LabelKey
    copy_label: LabelKey | None = None


class PodSet(Model):
    each: FieldPath | None = None
    name: Expression
    template: FieldPath
    default_template: Expression | None = None
    pods: Expression = "1"
    completions: Expression | None = None
    copies: Expression = "1"
    finished_copies: Expression = "0"
    follows: Expression = "false"
    resizable: bool = False
    labels: Expression = "{}"
    exclusive: Exclusive | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.each or self.template).startswith("spec."):
            raise ValueError("its templates must be below spec")
        if self.exclusive and not self.exclusive.copy_label:
            raise ValueError("exclusive needs a copyLabel")
        return self


class Groups(Model):
    """Of a kind that can't be suspended, and whose pods come gated."""

    name_label: LabelKey
    group_label: LabelKey
    member_label: LabelKey
    """0 on a group's leader."""
    size_annotation: LabelKey
    worker_template: FieldPath
    leader_first: Expression
    """Whether a group's workers are made only once its leader runs. Under `exclusive` they always are."""
    exclusive: Exclusive


class Refusal(Model):
    when: Expression
    because: Annotated[str, Field(min_length=1, max_length=500)]


class Row(Model):
    kind: KindName
    api_version: Annotated[str, Field(max_length=317, pattern=f"^{SUBDOMAIN}/[a-z0-9]+$")]
    plural: ShortName
    suspend: Annotated[FieldPath, Field(pattern=r"^spec(\.[\w-]+)+$")] = ""
    succeeded: Expression = "false"
    failed: Expression = "false"
    refuse: Annotated[list[Refusal], Field(max_length=16)] = Field(default_factory=list)
    pod_sets: Annotated[list[PodSet], Field(max_length=16)] = Field(default_factory=list)
    pods_of: KindName | None = None
    groups: Groups | None = None

    @property
    def resource(self) -> Resource:
        return Resource(self.api_version, self.kind, self.plural)

    @property
    def crd(self) -> str:
        return f"{self.plural}.{self.api_version.partition('/')[0]}"

    def suspended(self, obj: Json) -> bool:
        return at(obj, self.suspend) is True

    def outcome(self, obj: Json) -> tuple[bool, str] | None:
        """See `Workload.outcome`. Raises Invalid."""
        scope, status = Scope(obj), mapping(obj, "status")
        if scope.read(self.succeeded, bool):
            return True, f"its {self.kind} succeeded"
        if not scope.read(self.failed, bool):
            return None
        why = text(conditions(status).get("Failed", status).get("message"))[:500]
        return False, f"its {self.kind} failed" + (f": {why}" if why else "")


SHIPPED = {
    row.kind: row
    for row in map(Row.model_validate, yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()))
}
GROUPED = {kind: row.groups for kind, row in SHIPPED.items() if row.groups}


def read_table(config_map: Json | None) -> tuple[dict[str, Row], list[str]]:
    """By kind, the shipped rows with an admin's good ones over them; and what is wrong with the others."""
    added: dict[str, tuple[str, Row]] = {}
    faults = []
    for key, written in sorted(mapping(config_map, "data").items()):
        try:
            row = Row.model_validate(yaml.safe_load(written), context="admin")
        except ValidationError as error:
            faults.append(describe(error, f"data[{key}]"))
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            faults.append(f"data[{key}]: is not YAML: {' '.join(str(error).split())[:200]}")
        else:
            if row.kind in added:
                faults.append(f"data[{key}].kind: data[{added[row.kind][0]}] has {row.kind} already")
            added.setdefault(row.kind, (key, row))
    written_rows, rows = SHIPPED | {kind: row for kind, (_, row) in added.items()}, dict(SHIPPED)
    for key, row in added.values():
        if fault := next(_faults(row, written_rows), ""):
            faults.append(f"data[{key}].{fault}")
        else:
            rows[row.kind] = row
    return rows, faults


def _faults(row: Row, rows: Mapping[str, Row]) -> Iterator[str]:
    if row.kind in (*OWN_KINDS, *GROUPED):
        yield f"kind: a row can't stand for {row.kind}"
    if row.groups:
        yield "groups: only the shipped rows can have this; queue such pods as a gang"
    if not row.suspend:
        yield "suspend: is required"
    if bool(row.pod_sets) == bool(row.pods_of):
        yield "podSets: a row has either podSets or podsOf"
    if row.pods_of and not (row.pods_of in rows and rows[row.pods_of].pod_sets):
        yield f"podsOf: there is no row for {row.pods_of} that has podSets"
