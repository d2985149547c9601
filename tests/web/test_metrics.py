"""The metrics of a state that is filled directly, and the files that rely on them."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gpuyard.hooks import Decided, Timed
from gpuyard.web.metrics import Health, Metrics
from tests.web import scenes

ROOT = Path(__file__).parents[2]
MONITORING = ROOT / "manifests" / "monitoring"


def exposition(state):
    return generate_latest(Metrics(lambda: state, lambda: Health(state is not None))).decode()


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def value(text, name, **labels):
    (found,) = [s.value for s in samples(text) if s.name == f"gpuyard_{name}" and s.labels == labels]
    return found


def alerts():
    return yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]


def panel_queries():
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def accepts(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, cwd=MONITORING)
    assert done.returncode == 0, done.stdout + done.stderr


def test_gauges_say_what_the_cluster_holds():
    text = exposition(scenes.small().state)
    vision = {"team": "vision", "flavor": "h100"}
    assert [value(text, f"team_{n}_gpus", **vision) for n in ("quota", "in_quota", "borrowed")] == [24, 24, 4]
    assert [value(text, f"flavor_{n}", flavor="h100") for n in ("gpus", "healthy_gpus")] == [64, 56]
    assert value(text, "waiting_jobs", team="speech", reason="UserAtLimit") == 1
    assert value(text, "waiting_gpus", team="vision") == 16
    assert value(text, "longest_wait_seconds", team="vision") >= 2400
    assert value(text, "reservations", phase="Active") == 1


def test_a_dead_node_shows_as_a_shortfall():
    scene = scenes.Scene(2, vision=16)
    assert value(exposition(scene.settle()), "flavor_short_gpus", flavor="h100") == 0
    scene.change("node-1", not_ready_since=scene.now)
    assert value(exposition(scene.settle()), "flavor_short_gpus", flavor="h100") == 8


def test_nothing_that_a_user_types_becomes_a_label():
    scene = scenes.Scene(1, vision=8)
    scene.add("typed", "typed-team", 1, user="typed-user", invalid="no such team")
    before = len(samples(exposition(scene.settle())))
    for number in range(20):
        scene.add(
            f"typed-{number}", f"typed-team-{number}", 1, user=f"typed-{number}", invalid="no such team"
        )
    text = exposition(scene.settle())
    assert "typed" not in text and len(samples(text)) == before
    assert value(text, "waiting_jobs", team="_none", reason="InvalidSpec") == 21


def test_an_evicted_jobs_wait_counts_from_its_eviction():
    scene = scenes.Scene(1, owner=8, guest=0)
    metrics = Metrics(lambda: scene.state, lambda: Health(True))

    def after(seconds):
        scene.now += seconds
        for decision in scene.run():
            if decision.job in scene.state.jobs:
                metrics.count(Decided(decision, scene.state.spec(decision.job), scene.now))

    scene.add("borrower", "guest", 8)
    after(5)
    scene.add("entitled", "owner", 8)
    after(1000)
    scene.remove("entitled")
    after(100)
    metrics.observe(Timed.UNSOLVED, 2)
    metrics.observe(Timed.FAILED_TERM, 2)
    text = generate_latest(metrics).decode()
    assert value(text, "wait_seconds_sum", team="guest", entitlement="Borrowed") == pytest.approx(105)
    assert value(text, "decisions_total", team="guest", action="Evict") == 1
    assert value(text, "stops_total", reason="Preempted") == 1
    assert value(text, "solver_seconds_sum", outcome="unsolved") == 2 and value(text, "failures_total") == 1


def test_the_alerts_and_the_grafana_dashboard_use_only_series_that_exist():
    have = samples(exposition(scenes.small().state))
    queries = [rule["expr"] for rule in alerts()] + panel_queries()
    queries += re.findall(r"label_values\(.*?\)", (MONITORING / "grafana.json").read_text())
    for query in queries:
        used = re.findall(r"(gpuyard_\w+)(?:\{(.*?)\})?", query)
        assert used, query
        for name, selector in used:
            series = [sample.labels for sample in have if sample.name == name]
            assert series, name
            for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector):
                known = {labels[label] for labels in series}
                assert values.startswith("$") or set(values.split("|")) <= known, query


def test_every_metric_and_alert_is_documented_and_every_alert_is_tested():
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    metrics = re.findall(r"# TYPE (gpuyard_\w+)", exposition(scenes.small().state))
    assert set(re.findall(r"`(gpuyard_\w+)`", manual)) == set(metrics)
    names = {rule["alert"] for rule in alerts()}
    assert set(re.findall(r"`(Gpuyard\w+)`", manual)) == names
    assert set(re.findall(r"Gpuyard\w+", (MONITORING / "alerts_test.yaml").read_text())) == names


def test_promtool_accepts_the_rules_and_their_tests(promtool):
    accepts(promtool, "check", "rules", "alerts.yaml")
    accepts(promtool, "test", "rules", "alerts_test.yaml")


def test_promtool_accepts_the_grafana_queries(promtool, tmp_path):
    queries = (query.replace("$__rate_interval", "5m") for query in panel_queries())
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    accepts(promtool, "check", "rules", str(tmp_path / "panels.yaml"))


def test_promtool_accepts_what_a_leader_and_a_standby_expose(promtool):
    for state in (scenes.small().state, None):
        accepts(promtool, "check", "metrics", text=exposition(state))
