"""A pod's affinity, anti-affinity and spread constraints, with a mark for each of their selectors."""

from collections.abc import Iterable, Mapping
from typing import Literal

from gpuyard.engine.matching import NAME
from gpuyard.engine.model import Requirement, Spread, Tie, Ties
from gpuyard.intake.lenient import Json, mapping, mappings, text, texts
from gpuyard.intake.marks import Mark, Selector
from gpuyard.intake.selection import PREFERRED, REQUIRED, label_selector, node_term

NOBODY = "no pods"
_SOFT_SPREAD = -50
"""A preferred term weighs 1 to 100."""
_KEYED = (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))


class PodRules:
    def __init__(self, namespace: str, labels: Mapping[str, str], spec: Json, admitted: Json | None = None):
        """`admitted` is the spec after a dry run, which filled in label keys from a stand-in's labels."""
        self._namespace, self._labels, self._spec, self._admitted = namespace, labels, spec, admitted or {}
        self.marks: set[Mark] = set()
        """Those that the rules read so far speak of."""

    def shuns(self) -> tuple[Tie, ...]:
        terms = self._terms(REQUIRED, "affinity", "podAntiAffinity")
        return tuple(dict.fromkeys(Tie(self._mark([term]), text(term.get("topologyKey"))) for term in terms))

    def all(self) -> Ties:
        near = self._terms(REQUIRED, "affinity", "podAffinity")
        sought = self._mark(near)
        leanings = [
            Tie(self._mark([term]), text(term.get("topologyKey")), sign * _number(one.get("weight")))
            for side, sign in (("podAffinity", 1), ("podAntiAffinity", -1))
            for one in self._terms(PREFERRED, "affinity", side)
            if (term := mapping(one, "podAffinityTerm"))
        ]
        spreads: list[Spread] = []
        for one in self._terms("topologySpreadConstraints"):
            mark, label = self._mark([one], "spread"), text(one.get("topologyKey"))
            if one.get("whenUnsatisfiable") == "ScheduleAnyway":
                leanings.append(Tie(mark, label, _SOFT_SPREAD))
            else:
                spreads += _spreads(mark, label, one)
        nodes = self._terms(PREFERRED, "affinity", "nodeAffinity")
        return Ties(
            shuns=self.shuns(),
            seeks=tuple(dict.fromkeys(Tie(sought, text(term.get("topologyKey"))) for term in near)),
            spreads=tuple(dict.fromkeys(spreads)),
            leanings=tuple(dict.fromkeys(leanings)),
            preferred=tuple(
                (_number(one.get("weight")), node_term(mapping(one, "preference"))) for one in nodes
            ),
        )

    def _terms(self, field: str, *path: str) -> list[Json]:
        written, added = (mappings(mapping(spec, *path).get(field)) for spec in (self._spec, self._admitted))
        keyed = (
            any(mapping(one, "podAffinityTerm").get(k) or one.get(k) for k, _ in _KEYED) for one in added
        )
        return written + [
            one for one, is_keyed in zip(added, keyed, strict=True) if not (is_keyed or one in written)
        ]

    def _mark(self, terms: Iterable[Json], use: Literal["affinity", "spread"] = "affinity") -> str:
        selectors = tuple(dict.fromkeys(map(self._selector, terms)))
        found = tuple(one for one in selectors if one and (one.labels or use != "spread"))
        if not found or found != selectors:
            return NOBODY
        name = " that are also ".join(map(str, found)) + " that are not terminating" * (use == "spread")
        self.marks.add(Mark(name, found, use))
        return name

    def _selector(self, term: Json) -> Selector | None:
        if not isinstance(term.get("labelSelector"), dict):
            return None
        own = self._labels
        keyed = (
            Requirement(k, op, (own[k],)) for field, op in _KEYED for k in texts(term.get(field)) if k in own
        )
        needs = sorted({*label_selector(term["labelSelector"]), *keyed}, key=str)
        listed, wider = texts(term.get("namespaces")), term.get("namespaceSelector")
        if isinstance(wider, dict):
            return Selector(tuple(needs), listed, label_selector(wider))
        return Selector(tuple(needs), listed or (self._namespace,))


def _spreads(mark: str, label: str, constraint: Json) -> list[Spread]:
    skew, domains = _number(constraint.get("maxSkew")), _number(constraint.get("minDomains"))
    by_affinity = constraint.get("nodeAffinityPolicy") != "Ignore"
    rule = Spread(mark, label, skew, domains, by_affinity, constraint.get("nodeTaintsPolicy") == "Honor")
    # Once it is pinned, kube-scheduler sees one domain of one node, which is fewer than `minDomains`.
    return [rule, Spread(mark, NAME, skew, 2**31)] if domains > 1 and by_affinity else [rule]


def _number(value: object) -> int:
    return value if isinstance(value, int) and 0 < value < 2**31 else 1
