"""The reshuffle as an integer program, built with PuLP and solved by HiGHS.

Each running gang has a binary for stopping and one for moving. Pods have no variables of their own: all
pods with equal requests and allowed nodes share one count per node, which removes the symmetry that makes
a binary per pod and node slow. Rows are kept in exact integers, and an answer is believed only if it
satisfies them, since the solver works in floats and its status means different things across PuLP versions.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import pulp

from gpuyard.engine.model import Amounts
from gpuyard.engine.problem import Nodes, Pods, Problem, Running, Solution

Terms = dict[int, int]
"""Columns with their coefficients."""
Row = tuple[Terms, int]
"""Terms, and what their sum may not exceed."""
Shape = tuple[Amounts, frozenset[str]]

LARGEST_COEFFICIENT = 1 << 16
"""Keeps one unit of a row well above HiGHS's integrality tolerance of 1e-6 times a coefficient."""
PRECISION = 10_000
"""Worths that differ by less than one in this many are ties."""
OPTIONS = {
    "mip_allow_restart": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
}
"""On programs this small, these cost HiGHS more time than the search that they would save."""


def solve(problem: Problem, time_limit: float = 0.2) -> Solution | None:
    """The best reshuffle found in time; None if there is none, or if none is required and none gains."""
    program = _Program(problem)
    if not any(program.upper[column] for column in program.starts.values()):
        return None
    if any(low > high for low, high in zip(program.lower, program.upper, strict=True)):
        return None
    values = program.optimise(time_limit)
    if values is None:
        return None
    solution = program.read(values)
    required = any(gang.required for gang in problem.waiting)
    return solution if required or solution.gain > 0.5 / PRECISION else None


class _Program:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.lower: list[int] = []
        self.upper: list[int] = []
        self.worth: list[float] = []
        self.reluctance: Terms = {}
        """What decides between plans of equal worth."""
        self.rows: list[Row] = []
        self.stops: dict[int, int] = {}
        self.moves: dict[int, int] = {}
        self.starts: dict[int, int] = {}
        self.counts: dict[Shape, dict[str, int]] = {}
        self.demand: dict[Shape, Terms] = defaultdict(lambda: defaultdict(int))
        self.free = {node: dict(amounts) for node, amounts in problem.free}
        self.held: dict[tuple[str, str], dict[int, int]] = defaultdict(lambda: defaultdict(int))
        """For a node and a resource, how much each running gang that can go would free."""
        self._add_gangs()
        self._add_dependencies()
        self._add_counts()
        self._add_nodes()
        self._add_budgets()

    def _column(self, upper: int, worth: float = 0, lower: int = 0) -> int:
        self.lower.append(lower)
        self.upper.append(upper)
        self.worth.append(worth)
        return len(self.upper) - 1

    def _gone(self, key: int) -> list[int]:
        return [columns[key] for columns in (self.stops, self.moves) if key in columns]

    def _need(self, column: int, pods: tuple[Pods, ...]) -> None:
        for group in pods:
            self.demand[_shape(group)][column] += group.count

    def _add_gangs(self) -> None:
        for rank, gang in enumerate(self.problem.running, 1):
            self._add_running(gang, rank * max(1, math.ceil(gang.weight)))
        for waiting in self.problem.waiting:
            worth = waiting.weight * self.problem.portability
            column = self._column(waiting.copies, worth, waiting.copies if waiting.required else 0)
            self.starts[waiting.key] = column
            self._need(column, waiting.pods)

    def _add_running(self, gang: Running, reluctance: int) -> None:
        if gang.may_stop:
            column = self.stops[gang.key] = self._column(1, -gang.weight)
            self.reluctance[column] = 2 * reluctance
        if gang.portability > 0:
            column = self.moves[gang.key] = self._column(1, gang.weight * (gang.portability - 1))
            self.reluctance[column] = reluctance
            self._need(column, gang.pods)
        gone = self._gone(gang.key)
        if len(gone) == 2:
            self.rows.append((dict.fromkeys(gone, 1), 1))
        for node, amounts in gang.holds if gone else ():
            for resource, amount in amounts:
                self.held[node, resource][gang.key] += amount

    def _add_dependencies(self) -> None:
        for gang in self.problem.running:
            stop = self.stops.get(gang.key)
            # A move is a restart, so it ends the parent's run as a stop does.
            if gang.parent is not None and (terms := dict.fromkeys(self._gone(gang.parent), 1)):
                self.rows.append((terms if stop is None else {**terms, stop: -1}, 0))
            for key in gang.after:
                if stop is not None and (start := self.starts.get(key)) is not None:
                    self.rows.append(({start: 1, stop: self.upper[start]}, self.upper[start]))

    def _add_counts(self) -> None:
        most = {place: sum(gangs.values()) for place, gangs in self.held.items()}
        for shape, demand in self.demand.items():
            requests, nodes = shape
            wanted = sum(count * self.upper[column] for column, count in demand.items())
            counts = self.counts[shape] = {}
            for node, free in self.free.items():
                if node in nodes:
                    fits = [(free.get(r, 0) + most.get((node, r), 0)) // n for r, n in requests if n]
                    if (upper := min([wanted, *fits])) > 0:
                        counts[node] = self._column(upper)
            slots = sum(self.upper[column] for column in counts.values())
            for column, count in demand.items():
                self.upper[column] = min(self.upper[column], slots // count) if count else self.upper[column]
            # Spare counts are harmless, so one inequality does.
            self.rows.append(({**demand, **dict.fromkeys(counts.values(), -1)}, 0))

    def _add_nodes(self) -> None:
        takes: dict[str, dict[str, Terms]] = defaultdict(lambda: defaultdict(dict))
        for (requests, _), counts in self.counts.items():
            for node, column in counts.items():
                for resource, amount in requests:
                    if amount:
                        takes[node][resource][column] = amount
        for node, resources in takes.items():
            limits = [
                (terms, self.held.get((node, resource), {}), self.free[node].get(resource, 0))
                for resource, terms in resources.items()
            ]
            for limit in list(limits):
                others = [other for other in limits if other is not limit]
                if any(_implies(other, limit) for other in others):
                    limits = others
            for terms, held, free in limits:
                gives = {column: amount for key, amount in held.items() for column in self._gone(key)}
                self._add_limit(terms, gives, free)

    def _add_budgets(self) -> None:
        users = [(self.stops[g.key], dict(g.uses)) for g in self.problem.running if g.may_stop]
        users += [(self.starts[g.key], dict(g.uses)) for g in self.problem.waiting]
        for name, left in self.problem.budgets:
            takes = {column: uses[name] for column, uses in users if uses.get(name, 0) > 0}
            gives = {column: -uses[name] for column, uses in users if uses.get(name, 0) < 0}
            self._add_limit(takes, gives, left)

    def _add_limit(self, takes: Terms, gives: Terms, left: int) -> None:
        """Take no more than is left and given. What is already overdrawn may stay so, if nothing is taken."""
        if not takes or sum(amount * self.upper[column] for column, amount in takes.items()) <= left:
            return
        terms = takes | {column: -amount for column, amount in gives.items()}
        if left < 0:
            used = self._column(1)
            self.rows += [({column: 1, used: -self.upper[column]}, 0) for column in takes]
            terms[used], left = -left, 0
        self.rows.append((terms, left))

    def optimise(self, time_limit: float) -> list[int] | None:
        """Round big rows in the plan's favour, which loses no exact fit; if that cheats, round against it."""
        loose = [_scaled(row, strict=False) for row in self.rows]
        values = self._run(loose, time_limit)
        if not self._satisfies(values, loose):
            return None
        if not self._satisfies(values, self.rows):
            values = self._run([_scaled(row, strict=True) for row in self.rows], time_limit / 2)
        return values if self._satisfies(values, self.rows) else None

    def _satisfies(self, values: list[int], rows: list[Row]) -> bool:
        bounds = zip(self.lower, values, self.upper, strict=True)
        return all(low <= value <= high for low, value, high in bounds) and all(
            sum(values[column] * factor for column, factor in terms.items()) <= limit for terms, limit in rows
        )

    def _costs(self) -> list[int]:
        """Worth in whole steps, each of which outweighs all reluctance together."""
        worths = [round(worth * PRECISION) for worth in self.worth]
        step = math.gcd(*worths) or 1
        scale = sum(self.reluctance.values()) + 1
        return [self.reluctance.get(column, 0) - worth // step * scale for column, worth in enumerate(worths)]

    def _run(self, rows: list[Row], time_limit: float) -> list[int]:
        model = pulp.LpProblem("reshuffle", pulp.LpMinimize)
        columns = [
            model.add_variable(f"x{index:06}", low, high, cat=pulp.LpInteger)
            for index, (low, high) in enumerate(zip(self.lower, self.upper, strict=True))
        ]
        model += _sum(zip(columns, self._costs(), strict=True))
        for terms, limit in rows:
            model += _sum((columns[column], factor) for column, factor in terms.items()) <= limit
        model.solve(pulp.HiGHS(msg=False, timeLimit=time_limit, gapRel=0, **OPTIONS))
        return [round(column.varValue or 0) for column in columns]

    def read(self, values: list[int]) -> Solution:
        slots = {
            shape: iter([node for node, column in counts.items() for _ in range(values[column])])
            for shape, counts in self.counts.items()
        }

        def place(pods: tuple[Pods, ...]) -> Nodes:
            return tuple(tuple(islice(slots[_shape(group)], group.count)) for group in pods)

        def chosen(columns: dict[int, int], key: int) -> int:
            return values[columns[key]] if key in columns else 0

        running, waiting = self.problem.running, self.problem.waiting
        starts = tuple((g.key, place(g.pods)) for g in waiting for _ in range(chosen(self.starts, g.key)))
        return Solution(
            gain=round(math.fsum(w * v for w, v in zip(self.worth, values, strict=True)), 9),
            stops=tuple(g.key for g in running if chosen(self.stops, g.key)),
            moves=tuple((g.key, place(g.pods)) for g in running if chosen(self.moves, g.key)),
            starts=starts,
        )


def _shape(pods: Pods) -> Shape:
    return pods.requests, frozenset(pods.nodes)


def _sum(terms: Iterator[tuple[pulp.LpVariable, int]]) -> pulp.LpAffineExpression:
    # PuLP 4 moved this constructor to a class method. `lpSum` works in both, but is several times slower.
    return getattr(pulp.LpAffineExpression, "from_list", pulp.LpAffineExpression)(list(terms))


def _implies(scarce: tuple[Terms, Terms, int], other: tuple[Terms, Terms, int]) -> bool:
    """Whether a node can't run out of `other` before `scarce`. Each is: taken, held by gangs, free."""
    (takes, held, free), (other_takes, other_held, other_free) = scarce, other
    if free < 0 or not other_takes.keys() <= takes.keys():
        return False
    hungriest = max(other_takes, key=lambda column: other_takes[column] / takes[column])
    per, of = other_takes[hungriest], takes[hungriest]
    worst = sum(max(0, per * amount - of * other_held.get(key, 0)) for key, amount in held.items())
    exact = all(amount * of <= per * takes[column] for column, amount in other_takes.items())
    return exact and per * free + worst <= of * other_free


def _scaled(row: Row, strict: bool) -> Row:
    """The row in small integers: it allows no more than the original if `strict`, else no less."""
    terms, limit = row
    unit = math.gcd(*terms.values()) or 1
    largest = max(map(abs, terms.values()), default=0)
    if largest > unit * LARGEST_COEFFICIENT:
        unit = 1 << (largest // LARGEST_COEFFICIENT).bit_length()
    if strict:
        return {column: -(-factor // unit) for column, factor in terms.items()}, limit // unit
    return {column: factor // unit for column, factor in terms.items()}, limit // unit
