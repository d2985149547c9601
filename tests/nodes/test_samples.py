"""The lab's notebook and the job that trains in slices, with real JupyterLab and PyTorch."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from tests.nodes.fixture import images, programs, real_cluster
from tests.nodes.fixture.programs import ROOT

SAMPLES = ROOT / "samples"


@pytest.fixture(scope="module")
def cluster():
    with real_cluster(1) as running:
        running.install(image=False)
        yield running


def read(path, **swaps):
    """With the stand-in GPUs for the lab's slices, and workspaces that the test's volumes can hold."""
    text = (SAMPLES / path).read_text().replace("mig-2g.20gb", "gpu").replace("100G", "1G")
    for old, new in swaps.items():
        text = text.replace(old, new)
    return list(yaml.safe_load_all(text))


def test_a_student_reaches_her_notebook_and_no_other_student_does(cluster, yard):
    cluster.load_image(images.notebook())
    for name in ("access", "lab", "own-pods"):
        cluster.apply(*read(f"lab/{name}.yaml"))
    alice, eve = (
        cluster.sandbox.user_kubeconfig(f"{n}@example.edu", ["lab"], "lab") for n in ("alice", "eve")
    )
    (notebook,) = read("lab/examples/notebook.yaml", **{"jupyter/minimal-notebook": images.NOTEBOOK})
    notebook["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["resources"]["requests"] = {
        "cpu": "10m",
        "memory": "10Mi",
    }
    cluster.create(notebook, "lab")
    yard.until("notebook", "lab", phase="Running")
    told = lambda: re.search(r"token=(\w+)", cluster.gpuyard("logs", "notebook", kubeconfig=alice))  # noqa: E731
    token = cluster.wait(told, timeout=120)[1]

    command = [sys.executable, "-m", "gpuyard", "forward", "notebook", "--kubeconfig", alice]
    with cluster.network():
        forwarding = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    with forwarding:
        try:
            assert forwarding.stdout.readline().startswith("http://127.0.0.1:8888 is port 8888")
            status, text = cluster.http(f"http://127.0.0.1:8888/api/kernelspecs?token={token}")
            assert (status, json.loads(text)["default"]) == (200, "python3")

            assert cluster.gpuyard("exec", "notebook", "--", "echo", "mine", kubeconfig=alice) == "mine\n"
            for attempt in (["forward", "notebook", "0:8888"], ["exec", "notebook", "--", "true"]):
                assert "is not yours" in cluster.gpuyard(*attempt, kubeconfig=eve, fails=True)
            (pod,) = yard.pods("notebook")
            assert cluster.http(f"http://{pod['status']['podIP']}:8888/api")[0] == 0
            cluster.gpuyard("delete", "--mine", kubeconfig=alice)
            assert forwarding.wait(90) == 1
        finally:
            forwarding.kill()
    cluster.kubectl("delete", "virtualcluster/lab", "resourceflavor/a100-slice")


def test_training_goes_on_from_slice_to_slice(cluster, yard):
    cluster.load_image(images.python())
    yard.set_up(vision=8)
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1G"}}}
    cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "checkpoints"},
            "spec": disk,
        }
    )
    (job,) = read("slices.yaml", **{"pytorch/pytorch": images.PYTHON})
    pod, torch = job["spec"]["tasks"][0]["template"]["spec"], str(programs.torch())
    pod["volumes"].append({"name": "torch", "hostPath": {"path": torch}})
    (main,) = pod["containers"]
    main["volumeMounts"].append({"name": "torch", "mountPath": torch})
    main["command"][0] = f"{torch}/bin/python"
    job["spec"]["timeLimit"] = "20s"
    cluster.create(job)

    def trained_and_stopped():
        ended = cluster.list("Pod", labels="gpuyard.io/log-of=marathon")
        return any(re.search("saved step [1-9]", yard.log(one)) for one in ended)

    cluster.wait(trained_and_stopped, timeout=240)
    cluster.gpuyard("suspend", "marathon")
    status = yard.until("marathon", phase="Suspended")
    assert status["attempts"][0]["reason"] == "TimeLimit" and "failures" not in status
    main["env"][0]["value"] = "1"
    cluster.patch("GpuJob", "marathon", {"spec": {"tasks": job["spec"]["tasks"], "timeLimit": "8h"}})
    cluster.gpuyard("resume", "marathon")
    assert "Succeeded" in cluster.gpuyard("wait", "marathon")
    step, left = map(
        int, re.match(r"from step (\d+), for (\d+) s", cluster.gpuyard("logs", "marathon")).groups()
    )
    earlier = "".join(yard.log(one) for one in cluster.list("Pod", labels="gpuyard.io/log-of=marathon"))
    assert step == max(map(int, re.findall(r"saved step (\d+)", earlier))) > 1 and 28_600 < left < 28_800
