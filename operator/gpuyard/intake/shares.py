"""ResourceFlavors and VirtualClusters as the engine sees them."""

from collections import Counter
from typing import TypeVar

from pydantic import ValidationError

from gpuyard.api import names
from gpuyard.api.fields import Model, describe
from gpuyard.api.flavor import FlavorSpec
from gpuyard.api.team import Quota as QuotaSpec
from gpuyard.api.team import TeamSpec
from gpuyard.api.units import seconds
from gpuyard.api.usage import Budget
from gpuyard.engine.model import (
    Assignment,
    Autoscale,
    Flavor,
    Fractions,
    Level,
    Quota,
    Team,
    Toleration,
    WithinTeam,
)
from gpuyard.engine.usage import Allowance, IdlePolicy
from gpuyard.intake.cost import amounts
from gpuyard.intake.errors import Invalid
from gpuyard.intake.lenient import Json, labels, mapping, salvage, text
from gpuyard.intake.people import Roster

_Spec = TypeVar("_Spec", bound=Model)
_KUBELET_PODS = 110
_MODELS: dict[str, type[Model]] = {names.FLAVOR_KIND: FlavorSpec, names.TEAM_KIND: TeamSpec}


def name_of(obj: Json) -> str:
    return text(mapping(obj, "metadata").get("name"))


def parse_spec(model: type[_Spec], kind: str, obj: Json) -> _Spec:
    spec = obj.get("spec")
    try:
        return model.model_validate({} if spec is None else spec)
    except ValidationError as error:
        raise Invalid(f"{kind} {name_of(obj)}: {describe(error, 'spec')}") from None


def in_force(kind: str, obj: Json) -> Json:
    """A stored object without the parts of a flavor's or a team's spec that its schema let through in error.

    This needs no memory of earlier versions, so a restart reads the same.
    """
    spec = salvage(_MODELS[kind], mapping(obj, "spec")) if kind in _MODELS else None
    return obj | {"spec": spec.model_dump(by_alias=True, exclude_unset=True)} if spec else obj


def flavor_of(name: str, spec: FlavorSpec) -> Flavor:
    return Flavor(
        name=name,
        resource=spec.resource_name,
        labels=labels(spec.node_labels),
        tolerations=tuple(Toleration(t.key, t.operator, t.value, t.effect) for t in spec.tolerations),
        topology=tuple(Level(level.name, level.node_label) for level in spec.topology),
        assignment=Assignment(spec.devices.assignment),
        pods_per_device=spec.devices.max_pods_per_device,
        units_per_card=spec.devices.units_per_card,
        fractions=Fractions(spec.devices.fractions),
        price=spec.price,
        autoscale=_autoscale(spec),
    )


def _autoscale(spec: FlavorSpec) -> Autoscale | None:
    if spec.autoscale is None:
        return None
    node = spec.autoscale.node
    stated = {"cpu": node.cpu, "memory": node.memory, spec.resource_name: node.gpus}
    offered = amounts({"pods": _KUBELET_PODS} | node.resources | stated)
    return Autoscale(spec.autoscale.max_nodes, offered, seconds(spec.autoscale.timeout))


def team_of(name: str, spec: TeamSpec) -> Team:
    personal = Roster(name, spec.people).budgets() if spec.people else {}
    return Team(
        name=name,
        quotas=tuple(map(_quota, spec.quotas)),
        limits=amounts(spec.limits),
        weight=spec.weight,
        hold_after=seconds(spec.hold_after),
        within_team=WithinTeam(spec.preemption.within_team),
        min_runtime=seconds(spec.preemption.min_runtime),
        parent=spec.parent or "",
        has_namespaces=bool(spec.namespaces) or spec.namespace_selector is not None,
        half_life=seconds(spec.fair_share.half_life),
        allowance=_allowance(spec.budget),
        personal_allowances=tuple((user, _allowance(budget)) for user, budget in sorted(personal.items())),
        idle=IdlePolicy(seconds(spec.idle.after), spec.idle.action) if spec.idle else None,
    )


def _allowance(budget: Budget | None) -> Allowance | None:
    return Allowance(budget.amount, budget.period, budget.when_spent == "Wait") if budget else None


def _quota(spec: QuotaSpec) -> Quota:
    cells: Counter[str | int] = Counter()
    for cell in spec.cells:
        cells[cell.level or cell.gpus or 0] += cell.count
    return Quota(spec.flavor, spec.gpus, tuple((+cells).items()), spec.borrow_limit)
