"""`check` finds with no cluster what the API server and the operator would, and says where."""

from pathlib import Path

import pytest

from gpuyard.sandbox import SandboxError

SAMPLES = Path(__file__).parents[2] / "samples"
GOOD = """\
apiVersion: gpuyard.io/v1alpha1
kind: ResourceFlavor
metadata: {name: h100}
---
apiVersion: gpuyard.io/v1alpha1
kind: VirtualCluster
metadata: {name: vision}
spec:
  namespaces: [default]
  maxPriority: 10
  quotas:
  - flavor: h100
    gpus: 4
    cells: [{level: node}]
---
apiVersion: gpuyard.io/v1alpha1
kind: GpuJob
metadata: {name: train}
spec:
  virtualCluster: vision
  priority: 5
  tasks:
  - name: worker
    replicas: 2
    template:
      spec:
        restartPolicy: Never
        containers: [{name: main, image: busybox}]
"""
NODES = """\
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Node, metadata: {name: n1}, status: {capacity: {nvidia.com/gpu: 4}}}
- {apiVersion: v1, kind: Node, metadata: {name: n2}, status: {capacity: {nvidia.com/gpu: 4}}}
- {apiVersion: kueue.x-k8s.io/v1beta1, kind: ResourceFlavor, metadata: {name: h100}, spec: {odd: 1}}
"""
REFUSED = [
    ("gpus: 4", "gpu: 4", 13, "spec.quotas[0].gpu: unknown field; did you mean gpus?"),
    ("maxPriority: 10", "borrowLimit: 1", 10, "it belongs under spec.quotas"),
    ("gpus: 4", "gpus: four", 13, "must be a valid integer"),
    ("replicas: 2", "minReplicas: 2", 23, "minReplicas must not exceed replicas"),
    ("priority: 5", "schedulingClass: flexible", 21, "did you mean Flexible?"),
    ("kind: GpuJob", "kind: GPUJob", 17, "did you mean GpuJob?"),
    ("v1alpha1\nkind: GpuJob", "v1\nkind: GpuJob", 16, "must be gpuyard.io/v1alpha1"),
    ("{name: train}", "{name: Train}", 18, "lower-case"),
    ("{name: train}", "{name: train, lables: {}}", 18, "did you mean labels?"),
    ("{name: train}", "{name: train, labels: {a b: c}}", 18, "the key must be"),
    ("{name: train}", "{name: train, labels: {" + "k" * 64 + ": c}}", 18, "the key must be"),
    ("{name: train}", "{name: train, annotations: {a/b/c: d}}", 18, "the key must be"),
    ("{name: train}", "{name: train, labels: {owner: a@b.c}}", 18, "at most 63 letters"),
    ("{name: train}", "{name: train, labels: {fast: y}}", 18, "put it in quotes"),
    ("[default]", "[default, n]", 9, "put it in quotes"),
]
MISFITS = [
    ("flavor: h100", "flavor: h10", 12, "there is no ResourceFlavor h10; did you mean h100?"),
    ("level: node", "level: rack", 14, "h100 has no level rack"),
    ("Cluster: vision", "Cluster: vison", 20, "did you mean vision?"),
    ("priority: 5", "priority: 50", 21, "above the maxPriority of vision"),
    ("{name: train}", "{name: train, namespace: lab}", 20, "vision does not serve the namespace lab"),
    ("Policy: Never", "Policy: Always", 27, "must be Never or OnFailure"),
    ("maxPriority: 10", "maxPriority: 10\n  parent: science", 11, "there is no VirtualCluster science"),
    ("maxPriority: 10", "maxPriority: 10\n  parent: vision", 11, "vision has namespaces"),
    ("gpus: 4", "gpus: 5", 1, "9 GPUs are promised but only 8 exist"),
    ("gpus: 4", "gpus: 4\n    gpus: 4", 14, "duplicate key"),
]


@pytest.fixture
def check(offline, tmp_path):
    def run(text, code):
        (tmp_path / "nodes.yaml").write_text(NODES)
        (tmp_path / "teams.yaml").write_bytes(text.encode())
        return offline("check", tmp_path, code=code).out.replace(f"{tmp_path}/", "")

    return run


@pytest.mark.parametrize("text", [GOOD, "\ufeff---\r\n# note\r\n" + GOOD.replace("\n", "\r\n") + "---\r\n"])
def test_good_manifests_pass_and_other_kinds_are_skipped(check, text):
    assert check(text, 0) == "objects checked: 5, of other kinds: 1, errors: 0\n"


@pytest.mark.parametrize(("old", "new", "line", "saying"), REFUSED + MISFITS)
def test_a_fault_is_given_with_its_file_and_line(check, old, new, line, saying):
    first = check(GOOD.replace(old, new), 1).splitlines()[0]
    assert first.startswith(f"teams.yaml:{line}: error: ") and saying in first


def test_each_member_of_a_loop_of_parents_is_named(check):
    loop = "---\n".join(
        f"apiVersion: gpuyard.io/v1alpha1\nkind: VirtualCluster\nmetadata: {{name: {name}}}\n"
        f"spec: {{parent: {parent}}}\n"
        for name, parent in ("ab", "ba")
    )
    errors = [line for line in check(loop, 1).splitlines() if "the parents form a loop" in line]
    assert [line.partition(": error")[0] for line in errors] == ["teams.yaml:4", "teams.yaml:9"]


def test_the_api_server_agrees(cluster):
    cluster.kubectl("apply", "--dry-run=server", "-f", "-", input=GOOD)
    for old, new, *_ in REFUSED:
        with pytest.raises(SandboxError):
            cluster.kubectl("apply", "--dry-run=server", "-f", "-", input=GOOD.replace(old, new))


def test_odd_metadata_that_the_api_server_takes_passes(check, cluster):
    meta = "{name: train, labels: {a.b/C_d: 'y', e: !!str n, f: ''}, annotations: {Example.com/A: b c}}"
    text = GOOD.replace("{name: train}", meta).replace("priority: 5", "suspend: Y")
    check(text, 0)
    cluster.kubectl("apply", "--dry-run=server", "-f", "-", input=text)


def test_it_goes_on_after_a_broken_file_and_finds_duplicates(offline, tmp_path):
    for name, text in (("a.yaml", "a: [b"), ("b.yaml", GOOD), ("c.yaml", GOOD.partition("---")[0])):
        (tmp_path / name).write_text(text)
    broken, twice = offline("check", tmp_path, "-o", "json", code=1).json["findings"]
    assert "is not valid YAML" in broken["message"] and broken["file"].endswith("a.yaml")
    assert twice["line"] == 3 and twice["message"].endswith(f"already defined at {tmp_path}/b.yaml:1")
    assert "No such file" in offline("check", tmp_path / "missing", code=1).out
    (tmp_path / "empty.yaml").touch()
    assert "has no objects" in offline("check", tmp_path / "empty.yaml", code=1).out


@pytest.mark.parametrize("sample", ["borrowing", "readiness", "simulation", "lab/lab.yaml", "cells.yaml"])
def test_the_samples_pass(offline, sample):
    assert offline("check", SAMPLES / sample, "-o", "json").json["checked"]
