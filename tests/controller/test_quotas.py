"""A gang is added up against ResourceQuotas as the API server would, pod after pod."""

import pytest

from gpuyard.controller.writing.resource_quotas import shortfall

RESOURCES = {
    "requests": {"cpu": "500m", "nvidia.com/gpu": "2"},
    "limits": {"cpu": "2", "nvidia.com/gpu": "2"},
}
GANG = [
    ({"spec": {"priorityClassName": "high", "containers": [{"name": "main", "resources": RESOURCES}]}}, 3)
]


def quota(name, hard, used="0", **spec):
    return [
        {"metadata": {"name": "cap"}, "spec": spec, "status": {"hard": {name: hard}, "used": {name: used}}}
    ]


@pytest.mark.parametrize(
    ("name", "needed"),
    [("pods", 3), ("count/pods", 3), ("cpu", 1.5), ("limits.cpu", 6), ("requests.nvidia.com/gpu", 6)],
)
def test_the_whole_gang_must_fit_beside_what_is_used(name, needed):
    assert shortfall(quota(name, str(needed)), GANG) == ""
    assert name in shortfall(quota(name, str(needed), used="1"), GANG)


def test_a_quota_on_what_the_gang_does_not_use_is_no_obstacle():
    assert shortfall(quota("secrets", "1", used="5"), GANG) == ""


@pytest.mark.parametrize(
    ("scope", "applies"),
    [
        ({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}, True),
        ({"scopeName": "PriorityClass", "operator": "NotIn", "values": ["high"]}, False),
        ({"scopeName": "BestEffort", "operator": "Exists"}, False),
        ({"scopeName": "NotTerminating", "operator": "Exists"}, True),
    ],
)
def test_only_quotas_whose_scope_holds_count(scope, applies):
    assert bool(shortfall(quota("pods", "1", scopeSelector={"matchExpressions": [scope]}), GANG)) == applies
