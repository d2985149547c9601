"""The integer program by itself, on problems written out as data."""

import random
from collections import Counter

import pytest

from gpuyard.engine.problem import Pods, Problem, Running, Waiting
from gpuyard.engine.reshuffle.program import solve
from tests.engine.plain_model import plain_gain, replay

GI = 1 << 30


def amounts(**values):
    return tuple(sorted(values.items()))


def running(key, node, gpus, nodes=(), portability=0, may_stop=True, memory=0, **rest):
    requests = amounts(gpu=gpus, memory=memory)
    pods = (Pods(requests, 1, tuple(nodes)),)
    return Running(key, gpus, portability, may_stop, ((node, requests),), pods, **rest)


def waiting(key, gpus, nodes, memory=0, **rest):
    return Waiting(key, gpus, (Pods(amounts(gpu=gpus, memory=memory), 1, tuple(nodes)),), **rest)


def problem(free, gangs, wanted, portability=0.6, budgets=()):
    room = tuple((n, amounts(gpu=v) if isinstance(v, int) else v) for n, v in free.items())
    return Problem(room, tuple(gangs), tuple(wanted), portability, budgets)


def random_problem(seed, nodes=None, fill=0.8):
    rng = random.Random(seed)
    names = tuple(f"n{i}" for i in range(nodes or rng.randint(1, 8)))
    free = {name: Counter(gpu=8, cpu=64_000, memory=256 * GI, pods=110) for name in names}
    some = tuple(name for name in names if rng.random() < 0.6)

    def requests():
        gpus = rng.choice([1, 2, 2, 4, 4, 8])
        cpu, memory = rng.choice([(4000, 16), (4000, 16), (12_000, 8), (2000, 48)])
        return amounts(gpu=gpus, cpu=min(cpu * gpus, 64_000), memory=min(memory * gpus, 256) * GI, pods=1)

    gangs = []
    for key in range(int(len(names) * 4 * fill)):
        shape, allowed, holds = requests(), rng.choice([names, names, some]), []
        for _ in range(rng.choice([1, 1, 1, 2])):
            if fitting := [n for n in allowed if all(free[n][r] >= amount for r, amount in shape)]:
                holds.append((rng.choice(fitting), shape))
                free[holds[-1][0]].subtract(dict(shape))
        if holds:
            gpus = dict(shape)["gpu"] * len(holds)
            pods = (Pods(shape, len(holds), allowed),)
            extras = {
                "uses": rng.choice([(), amounts(cap=-gpus), amounts(share=gpus)]),
                "parent": rng.choice(gangs).key if gangs and rng.random() < 0.1 else None,
                "after": (1001,) if rng.random() < 0.1 else (),
            }
            portability = rng.choice([0, 0.1, 0.6, 0.6, 1])
            gangs.append(Running(key, gpus, portability, rng.random() < 0.7, tuple(holds), pods, **extras))
    wanted = []
    for key in range(1000, 1000 + rng.randint(1, 3)):
        groups = rng.choice([1, 1, 2])
        pods = tuple(Pods(requests(), rng.randint(1, 2), rng.choice([names, some])) for _ in range(groups))
        gpus = sum(dict(group.requests)["gpu"] * group.count for group in pods)
        required = key == 1000 and rng.random() < 0.5
        uses = rng.choice([(), amounts(cap=gpus)])
        wanted.append(Waiting(key, gpus, pods, 1 if required else rng.randint(1, 2), required, uses))
    budgets = amounts(cap=rng.randint(0, 16), share=rng.randint(0, 8))
    return problem({name: amounts(**room) for name, room in free.items()}, gangs, wanted, 0.6, budgets)


@pytest.mark.parametrize("seed", range(40))
def test_l3_the_gain_is_the_plain_models_optimum(seed):
    case = random_problem(seed)
    best, solution = plain_gain(case), solve(case, time_limit=60)
    if best is None or (best < 1e-6 and not any(gang.required for gang in case.waiting)):
        assert solution is None
    else:
        assert solution.gain == pytest.approx(best, abs=1e-5)
        assert replay(case, solution) == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize(("copies", "stops"), [(9, None), (10, None), (11, (0,))])
def test_l2_one_running_job_is_worth_ten_starts_and_a_tie_stays_put(copies, stops):
    big = Running(0, 1, 0, True, (("a", amounts(gpu=16)),), ())
    solution = solve(problem({"a": 0}, [big], [waiting(1, 1, "a", copies=copies)], portability=0.1))
    assert (solution and solution.stops) == stops


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
def test_earlier_gangs_go_first_among_equals(order):
    gangs = [running(key, "a", 1) for key in order]
    assert solve(problem({"a": 0}, gangs, [waiting(9, 2, "a", required=True)])).stops == order[:2]


def test_a_gang_that_moves_for_free_still_stays_unless_it_is_in_the_way():
    gangs = [running(0, "a", 1, "abc", portability=1), running(1, "b", 1, "abc", portability=1)]
    solution = solve(problem({"a": 1, "b": 1, "c": 1}, gangs, [waiting(9, 2, "b")]))
    assert [key for key, _ in solution.moves] == [1]
    assert solution.starts == ((9, (("b",),)),)


def test_a_required_gang_that_cannot_start_gives_no_answer():
    gangs = [running(0, "a", 2, may_stop=False)]
    assert solve(problem({"a": 2}, gangs, [waiting(8, 4, "a", required=True), waiting(9, 1, "a")])) is None
    assert solve(problem({"a": 2}, [], [waiting(key, 2, "a", required=True) for key in (8, 9)])) is None


@pytest.mark.parametrize(("excess", "stops"), [(0, (0,)), (1, (0, 1))])
def test_memory_is_exact_to_the_byte(excess, stops):
    size = 300 * GI + 7
    gangs = [running(0, "a", 1, memory=size), running(1, "a", 2, memory=10 * GI + 1)]
    case = problem({"a": amounts(gpu=4)}, gangs, [waiting(9, 1, "a", memory=size + excess, required=True)])
    solution = solve(case)
    assert solution.stops == stops
    assert replay(case, solution) == pytest.approx(solution.gain)


def test_an_overdrawn_node_is_left_alone_unless_it_is_used():
    gangs = [running(key, "a", 1) for key in range(4)]
    assert solve(problem({"a": -1, "b": 1}, gangs, [waiting(9, 1, "ab")])).stops == ()
    assert solve(problem({"a": -1}, gangs, [waiting(9, 1, "a", required=True)])).stops == (0, 1)


def test_an_overdrawn_budget_stops_only_those_who_draw_on_it():
    wanted = [waiting(8, 1, "a", uses=amounts(cap=1)), waiting(9, 1, "a")]
    solution = solve(problem({"a": 2}, [], wanted, budgets=amounts(cap=-1)))
    assert [key for key, _ in solution.starts] == [9]


def test_an_answer_cut_short_by_the_time_limit_is_valid_or_absent():
    for seed in range(6):
        case = random_problem(seed, nodes=48)
        if solution := solve(case, time_limit=0.005):
            assert replay(case, solution) == pytest.approx(solution.gain)
    assert solve(random_problem(1, nodes=48), time_limit=0) is None
