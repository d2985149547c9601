"""Each scenario on a `stage` ends by checking the promises. Timeouts are short, unless it has `DEFAULTS`."""

import pytest

from tests.scenarios.stage import FLAGS, SETTINGS, Stage
from tests.support.operator import operator, operator_process
from tests.support.promises import promises_hold

__all__ = ["operator", "operator_process"]


@pytest.fixture
def stage(cluster, operator):
    return Stage(cluster, operator)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    if "stage" in metafunc.fixturenames:
        flags = () if getattr(metafunc.module, "DEFAULTS", False) else FLAGS
        metafunc.parametrize("operator", [flags], indirect=True, ids=[pytest.HIDDEN_PARAM])


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    result = yield
    if stage := pyfuncitem.funcargs.get("stage"):
        promises_hold(stage.cluster, SETTINGS)
    return result
