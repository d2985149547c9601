"""The documents behind the pages of a team, a person, a node and a reservation, and the search.

Each is None if there is no such thing.
"""

from collections.abc import Iterable

from gpuyard.engine.model import Node
from gpuyard.engine.wording import quantity
from gpuyard.intake.lenient import Json, mapping, mappings, text
from gpuyard.intake.reports import suspect_text
from gpuyard.intake.rows import key_of, team_of
from gpuyard.web import tables
from gpuyard.web.jobs import failed_on, listed
from gpuyard.web.node_map import drawn, moment
from gpuyard.web.sight import Sight

MOST_FOUND = 60
_MOST_WORDS = 12


def _user(job: Json) -> str:
    return text(mapping(job, "spec").get("user"))


def _nodes(job: Json) -> set[str]:
    return {text(place.get("node")) for place in mappings(mapping(job, "status").get("placement"))}


def team(sight: Sight, name: str) -> Json | None:
    state = sight.state
    if name not in state.teams:
        return None
    within = {name, *(below for below, _ in state.tree.walk(name))}
    own, *children = tables.teams(state, [name, *state.tree.children.get(name, ())])
    return own | {
        "above": state.tree.above(name)[::-1],
        "children": children,
        "people": tables.people(state, lambda team, _: team in within),
        "jobs": listed(state, (job for job in sight.jobs() if team_of(job) in within)),
        "reservations": tables.reservations(state, lambda spec, _: spec.team in within),
    }


def person(sight: Sight, user: str) -> Json:
    """Anyone may have a past in the ledger, so everyone has a page."""
    state = sight.state
    people = tables.people(state, lambda _, name: name == user)
    teams = {row["team"] for row in people["rows"]}
    return {
        "people": people,
        "budgets": [
            {"team": name} | budget
            for name, terms in state.teams.items()
            if terms.personal_allowances and (budget := tables.personal_budget(state, name, user))
        ],
        "jobs": listed(state, (job for job in sight.jobs() if _user(job) == user)),
        "reservations": tables.reservations(
            state, lambda spec, _: user in spec.users if spec.users else spec.team in teams
        ),
    }


def node(sight: Sight, name: str) -> Json | None:
    state = sight.state
    if (flavors := state.flavors_on(name)) is None or name not in state.nodes:
        return None
    parts = [
        {"flavor": flavor.name, **drawn(state, flavor, member)}
        for flavor in state.counted_flavors()
        if flavor.name in flavors.values()
        for member in state.nodes_in(flavor.name)
        if member.node.name == name
    ]
    return {
        "parts": parts,
        "cards": _cards(state.nodes[name]),
        "suspect": _suspicion(sight, name),
        "jobs": listed(state, (job for job in sight.jobs() if name in _nodes(job))),
        "reservations": tables.reservations(state, lambda spec, report: name in (*spec.nodes, *report.nodes)),
    }


def _cards(machine: Node) -> list[Json]:
    cards: dict[str, list[Json]] = {}
    for device in machine.devices:
        memory = quantity("memory", device.memory) if device.memory else ""
        cards.setdefault(device.card, []).append(
            {"uuid": device.uuid, "resource": device.resource, "memory": memory}
        )
    return [{"card": card, "devices": devices} for card, devices in cards.items()]


def _suspicion(sight: Sight, name: str) -> Json | None:
    if (found := sight.state.suspects.get(name)) is None:
        return None
    failed = listed(sight.state, (job for job in sight.jobs() if failed_on(job, name)))
    return {"why": suspect_text(name), "until": moment(found.until), "jobs": failed}


def reservation(sight: Sight, name: str) -> Json | None:
    for found in tables.reservations(sight.state, lambda spec, _: spec.name == name):
        there = (job for job in sight.jobs() if not _nodes(job).isdisjoint(found["nodes"]))
        return found | {"jobs": listed(sight.state, there)}
    return None


def search(sight: Sight, query: str) -> Json:
    """Every word must be part of a name. A job is also found by its team, its person and its nodes."""
    state, words, jobs = sight.state, query.casefold().split()[:_MOST_WORDS], list(sight.jobs())

    def matches(*fields: str) -> bool:
        known = " ".join(fields).casefold()
        return bool(words) and all(word in known for word in words)

    def named(names: Iterable[str]) -> Json:
        found = sorted(filter(matches, names), key=lambda name: (len(name), name))
        return {"total": len(found), "rows": found[:MOST_FOUND]}

    remembered = (one.user for name in state.teams for one in state.usage(name).people)
    return {
        "team": named(state.teams),
        "person": named({*map(_user, jobs), *remembered} - {""}),
        "node": named(state.nodes),
        "reservation": named(state.reservations),
        "jobs": listed(state, (j for j in jobs if matches(key_of(j), team_of(j), _user(j), *_nodes(j)))),
    }


def seniority(sight: Sight, _: str) -> list[str]:
    """The teams by age. The older choose their colours first, so that a new one changes none."""
    ages = ((one["metadata"]["creationTimestamp"], one["metadata"]["name"]) for one in sight.teams())
    return [name for _, name in sorted(ages)]
