"""A simulated pod's life, in virtual time."""

import math

import pytest

from gpuyard.sandbox.pods import Life
from gpuyard.sandbox.script import read_script
from tests.support.cluster import pod


def history(body, life=None, now=100):
    life, states = life or Life(now), []
    while now < math.inf:
        life.advance(body, now)
        states.append((now, life.state.phase, life.state.ready, life.state.exit_code))
        now = life.wake
    return states


def test_a_pod_follows_its_timetable():
    body = pod("p", start_delay="2s", ready_after=3, unready_after="1m", duration="1m30s", exit_code=7)
    assert history(body) == [
        (100, "Pending", False, None),
        (102, "Running", False, None),
        (105, "Running", True, None),
        (162, "Running", False, None),
        (192, "Failed", False, 7),
    ]


@pytest.mark.parametrize(
    ("behaviour", "end"),
    [
        ({}, (200, "Failed", False, 143)),
        ({"stop_delay": "5s", "stop_exit_code": 0}, (205, "Succeeded", False, 0)),
        ({"stop_delay": "5m", "stop_exit_code": 0}, (230, "Failed", False, 137)),
        ({"stop_delay": "never"}, (200, "Running", True, None)),
    ],
)
def test_a_deleted_pod_stops_within_its_grace_period_unless_stuck(behaviour, end):
    body, life = pod("p", **behaviour), Life(100)
    life.advance(body, 100)
    body["metadata"] |= {"deletionTimestamp": "set", "deletionGracePeriodSeconds": 30}
    assert history(body, life, 200)[-1] == end


def test_a_pod_past_its_deadline_fails():
    assert history(pod("p", spec={"activeDeadlineSeconds": 9}))[-1][:2] == (109, "Failed")


@pytest.mark.parametrize(
    ("key", "value"),
    [("duration", "-1s"), ("duration", ""), ("exit_code", 256), ("ready", "no"), ("durration", 1)],
)
def test_a_bad_annotation_is_named(key, value):
    with pytest.raises(ValueError, match="sandbox.gpuyard.io/" + key.replace("_", "-")):
        read_script(pod("p", **{key: value}))
