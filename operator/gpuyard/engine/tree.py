"""Which department each team is part of. A link that makes no sense is left out, and named."""

from collections.abc import Iterable, Iterator

from gpuyard.engine.model import Team

IGNORED = "spec.parent is ignored"


class Tree:
    def __init__(self, teams: Iterable[Team]) -> None:
        known = {team.name: team for team in teams}
        self.parent: dict[str, str] = {}
        self.problems: dict[str, list[str]] = {}
        for name, team in sorted(known.items()):
            if team.parent:
                self._link(name, team.parent, known.get(team.parent))
        self._break_loops()
        self.children: dict[str, list[str]] = {}
        """Under the empty name are those that have no parent."""
        for name in sorted(known):
            self.children.setdefault(self.parent.get(name, ""), []).append(name)

    def _link(self, name: str, wanted: str, parent: Team | None) -> None:
        if parent is None:
            self._note(name, f"{IGNORED}: there is no VirtualCluster {wanted}")
        elif parent.has_namespaces or any(quota.cells for quota in parent.quotas):
            what = "namespaces" if parent.has_namespaces else "cells"
            self._note(name, f"{IGNORED}: {wanted} has {what}, and a department can have none")
            self._note(wanted, f"it is named as the parent of {name}, but a department can have no {what}")
        else:
            self.parent[name] = wanted

    def _break_loops(self) -> None:
        seen: set[str] = set()
        for name in list(self.parent):
            walk = []
            while name in self.parent and name not in seen:
                seen.add(name)
                walk.append(name)
                name = self.parent[name]
            loop = walk[walk.index(name) :] if name in walk else []
            told = " > ".join([*loop[:8], *["..."] * (len(loop) > 8), name])
            for member in loop:
                del self.parent[member]
                self._note(member, f"{IGNORED}: the parents form a loop, {told}")

    def _note(self, name: str, problem: str) -> None:
        self.problems.setdefault(name, []).append(problem)

    def above(self, name: str) -> list[str]:
        """Its departments, the nearest first."""
        found = []
        while name := self.parent.get(name, ""):
            found.append(name)
        return found

    def path(self, name: str) -> str:
        """Its departments from the top, such as company/research."""
        return "/".join(reversed(self.above(name)))

    def walk(self, top: str = "") -> Iterator[tuple[str, int]]:
        """All below `top` with their depths, each department before its teams."""
        left = [(name, 0) for name in reversed(self.children.get(top, ()))]
        while left:
            name, depth = left.pop()
            yield name, depth
            left += [(child, depth + 1) for child in reversed(self.children.get(name, ()))]
