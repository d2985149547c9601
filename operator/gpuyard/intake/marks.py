"""Matches all pods, and those that jobs would have, against the selectors that any of them states.

The engine is told only the outcome: a pod bears a *mark* for each selector that it matches. Jobs that no
selector tells apart thus stay equals, whatever their labels.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpuyard.engine.matching import selects
from gpuyard.engine.model import Labels, Requirement

_NAMESPACE = ""
"""A pod's namespace is indexed as the value of this label, which no pod can have."""
_INDEXED_LABELS = 64


class Key(NamedTuple):
    kind: Literal["pod", "job", "budget"]
    name: str
    """For a job, its UID."""
    task: str = ""


@dataclass(frozen=True, slots=True)
class Selector:
    labels: tuple[Requirement, ...]
    namespaces: tuple[str, ...]
    of_namespaces: tuple[Requirement, ...] | None = None
    """It also covers the namespaces that have these labels."""

    def __str__(self) -> str:
        places = list(self.namespaces)
        if self.of_namespaces is not None:
            places.append(f"any namespace{_text(self.of_namespaces)}")
        return f"pods{_text(self.labels)} in {' or '.join(places)}"


def _text(needs: tuple[Requirement, ...]) -> str:
    words = (
        f"{n.key}={n.values[0]}" if n.operator == "In" and len(n.values) == 1
        else f"{n.key} {n.operator}" + f" ({','.join(n.values)})" * bool(n.values)
        for n in needs
    )  # fmt: skip
    return f" with {','.join(words)}" if needs else ""


@dataclass(frozen=True, slots=True)
class Mark:
    name: str
    selectors: tuple[Selector, ...]
    """A pod must match them all."""
    use: Literal["affinity", "spread", "budget"] = "affinity"

    @property
    def anchors(self) -> list[tuple[str, str]]:
        """Labels of which every such pod has one; none if there are no such."""
        first = self.selectors[0]
        listed = [need for need in first.labels if need.operator == "In"]
        if need := max(listed, key=lambda need: need.key.endswith(("/job", "-hash")), default=None):
            return [(need.key, value) for value in need.values]
        return [(_NAMESPACE, name) for name in first.namespaces] if first.of_namespaces is None else []


class Marks:
    def __init__(self, labels_of: Callable[[str], Mapping[str, str]], stale: dict[Key, None]) -> None:
        """`labels_of` gives a namespace's. Whoever may bear other marks than before is added to `stale`."""
        self._labels_of, self._stale = labels_of, stale
        self._subjects: dict[Key, tuple[str, Labels]] = {}
        self._by_label: dict[str, dict[str, set[Key]]] = {}
        """Only for the labels that marks have been looked up by."""
        self._stated: dict[Key, frozenset[Mark]] = {}
        self._uses: dict[Mark, int] = {}
        self._anchored: dict[tuple[str, str] | None, set[Mark]] = {}

    def place(self, key: Key, subject: tuple[str, Labels] | None) -> None:
        """Say in which namespace a pod is and what labels it has, or that it is gone."""
        if (old := self._subjects.get(key)) == subject:
            return
        for label, value in self._indexed(old):
            self._by_label[label][value].remove(key)
            if not self._by_label[label][value]:
                del self._by_label[label][value]
        for label, value in self._indexed(subject):
            self._by_label[label].setdefault(value, set()).add(key)
        if subject:
            self._subjects[key] = subject
        else:
            del self._subjects[key]

    def state(self, key: Key, marks: Collection[Mark]) -> None:
        """Say which marks its rules speak of."""
        old, new = self._stated.pop(key, frozenset()), frozenset(marks)
        if new:
            self._stated[key] = new
        for mark in old ^ new:
            uses = self._uses[mark] = self._uses.get(mark, 0) + (1 if mark in new else -1)
            if uses == (mark in new):
                self._switch(mark, on=mark in new)

    def of(self, key: Key) -> list[Mark]:
        if not self._uses or key not in self._subjects:
            return []
        anchors = (None, *_pairs(self._subjects[key]))
        hopeful = {mark for anchor in anchors for mark in self._anchored.get(anchor, ())}
        return sorted((mark for mark in hopeful if self._bears(key, mark)), key=lambda mark: mark.name)

    def relabelled(self, namespace: str) -> None:
        if any(one.of_namespaces for mark in self._uses for one in mark.selectors):
            self._stale.update(dict.fromkeys(sorted(self._having(_NAMESPACE, namespace))))

    def _switch(self, mark: Mark, on: bool) -> None:
        anchors: list[tuple[str, str] | None] = [*set(mark.anchors)] or [None]
        for anchor in anchors:
            self._anchored[anchor] = self._anchored.get(anchor, set()) ^ {mark}
            if not self._anchored[anchor]:
                del self._anchored[anchor]
            hopeful = self._having(*anchor) if anchor else self._subjects
            self._stale.update(dict.fromkeys(sorted(key for key in hopeful if self._bears(key, mark))))
        if not on:
            del self._uses[mark]

    def _having(self, label: str, value: str) -> Collection[Key]:
        if label not in self._by_label:
            if len(self._by_label) >= _INDEXED_LABELS:
                self._by_label.clear()
            index = self._by_label[label] = {}
            for key, subject in self._subjects.items():
                if (own := dict(_pairs(subject)).get(label)) is not None:
                    index.setdefault(own, set()).add(key)
        return self._by_label[label].get(value, ())

    def _indexed(self, subject: tuple[str, Labels] | None) -> Iterator[tuple[str, str]]:
        return (pair for pair in (_pairs(subject) if subject else ()) if pair[0] in self._by_label)

    def _bears(self, key: Key, mark: Mark) -> bool:
        namespace, labels = self._subjects[key]
        return all(
            selects(one.labels, dict(labels))
            and (
                namespace in one.namespaces
                or (one.of_namespaces is not None and selects(one.of_namespaces, self._labels_of(namespace)))
            )
            for one in mark.selectors
        )


def _pairs(subject: tuple[str, Labels]) -> Labels:
    return (_NAMESPACE, subject[0]), *(pair for pair in subject[1] if pair[0] != _NAMESPACE)
