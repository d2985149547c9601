"""Where a pod may go: selectors, required node affinity, and tolerations."""

from collections.abc import Iterable
from typing import Any

from gpuyard.engine.model import Requirement, Toleration
from gpuyard.intake.lenient import Json, labels, mapping, mappings, shared, text, texts

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_NOWHERE = Requirement("metadata.name", "In", ())


def required_node_terms(pod_spec: Json) -> list[Json]:
    return mappings(mapping(pod_spec, "affinity", "nodeAffinity", REQUIRED).get("nodeSelectorTerms"))


def node_affinity(pod_spec: Json) -> tuple[tuple[Requirement, ...], ...]:
    """The node selector and required node affinity as terms, of which one must hold."""
    common = _equalities(pod_spec.get("nodeSelector"))
    terms = list(map(node_term, required_node_terms(pod_spec)))
    if terms:
        return shared(tuple(common + term for term in terms))
    return shared((common,)) if common else ()


def node_term(term: Json) -> tuple[Requirement, ...]:
    """To Kubernetes an empty term matches no node."""
    return _expressions(term.get("matchExpressions")) + _expressions(term.get("matchFields")) or (_NOWHERE,)


def label_selector(selector: Json) -> tuple[Requirement, ...]:
    return _equalities(selector.get("matchLabels")) + _expressions(selector.get("matchExpressions"))


def tolerations(value: Any) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            text(t.get("key")),
            text(t.get("operator")) or "Equal",
            text(t.get("value")),
            text(t.get("effect")),
        )
        for t in mappings(value)
    )


def count_rules(pod_specs: Iterable[Json]) -> int:
    """How much there is to match against each node, or each other pod."""
    count = 0
    for spec in pod_specs:
        sides = [
            mapping(spec, "affinity", side) for side in ("nodeAffinity", "podAffinity", "podAntiAffinity")
        ]
        wishes = (one for side in sides for one in mappings(side.get(PREFERRED)))
        terms = [mapping(one, "preference") or mapping(one, "podAffinityTerm") for one in wishes]
        terms += [term for side in sides for term in mappings(side.get(REQUIRED))]
        terms += required_node_terms(spec) + mappings(spec.get("topologySpreadConstraints"))
        selectors = [mapping(term, key) for term in terms for key in ("labelSelector", "namespaceSelector")]
        count += len(terms) + len(mapping(spec, "nodeSelector")) + len(mappings(spec.get("tolerations")))
        for holder in filter(None, terms + selectors):
            count += len(mappings(holder.get("matchExpressions")) + mappings(holder.get("matchFields")))
            count += len(mapping(holder, "matchLabels"))
    return count


def _equalities(value: Any) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (wanted,)) for key, wanted in labels(value))


def _expressions(value: Any) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(text(e.get("key")), text(e.get("operator")), texts(e.get("values")))
        for e in mappings(value)
    )
