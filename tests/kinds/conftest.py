"""A test that takes `others` runs against our imitations, and against the real controllers if given."""

import pytest

from gpuyard.kube import resources
from tests.kinds.objects import RESOURCES, RUNTIMES
from tests.kinds.programs import FOLDER, Imitations, Programs
from tests.scenarios.stage import Stage
from tests.support.operator import operator, operator_process

__all__ = ["operator", "operator_process"]
_ABSENT = pytest.mark.skipif(not FOLDER, reason="GPUYARD_TEST_CONTROLLERS is not set")


@pytest.fixture(autouse=True)
def kinds_by_name(monkeypatch):
    for resource in (*RESOURCES.values(), RUNTIMES):
        monkeypatch.setitem(resources.BY_KIND, resource.kind, resource)


@pytest.fixture
def stage(cluster, operator):
    """The operator has its defaults, and starts before any of the kinds is installed."""
    return Stage(cluster, operator)


@pytest.fixture(params=["imitated", pytest.param("real", marks=[_ABSENT, pytest.mark.real])])
def others(request, cluster, stage, tmp_path):
    with Programs(cluster, tmp_path) if request.param == "real" else Imitations(cluster) as running:
        yield running
