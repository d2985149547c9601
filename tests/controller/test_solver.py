"""Every question is answered, whatever the solver does."""

import threading

from gpuyard.controller.solver import Solver
from gpuyard.engine.problem import Pods, Problem, Solution, Waiting

GPU = (("nvidia.com/gpu", 1),)
PROBLEM = Problem((("n", GPU),), (), (Waiting(1, 1, (Pods(GPU, 1, ("n",)),)),), 0.6)


async def test_the_real_solver_answers():
    solution = await Solver(deadline=60).answer(PROBLEM)
    assert solution.starts == ((1, (("n",),)),)


async def test_a_crash_is_no_answer():
    assert await Solver(lambda _: 1 / 0).answer(PROBLEM) is None


async def test_a_solver_that_hangs_is_not_started_again_until_it_returns():
    release, threads = threading.Event(), []

    def hang(_):
        threads.append(threading.current_thread())
        release.wait()
        return Solution(gain=1)

    solver = Solver(hang, deadline=0.5)
    assert [await solver.answer(PROBLEM), await solver.answer(PROBLEM)] == [None, None]
    release.set()
    (first,) = threads
    first.join()
    assert await solver.answer(PROBLEM) == Solution(gain=1)
