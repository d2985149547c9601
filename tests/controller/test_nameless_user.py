"""As in a container: a UID that has no name and no home, and a file system that can't be written.

A user namespace gives all that for real, and needs no root.
"""

import os
import shutil
import subprocess
import sys

import pytest

from gpuyard.sandbox.processes import free_ports
from tests.controller.yard import Yard

UID = 1_000_770_000
_UNSHARE = ["unshare", f"--map-user={UID}", f"--map-group={UID}", "--mount", "--keep-caps"]
_READ_ONLY = """
for folder in / /tmp /var/tmp /dev/shm; do
    mount --rbind $folder $folder && mount -o remount,bind,ro $folder
done 2>/dev/null
cd / && test ! -w / && test ! -w /tmp && test ! -w /var/tmp && exec "$@"
"""


def confined(*command, **env):
    variables = [f"{name}={value}" for name, value in ({"PATH": os.environ["PATH"]} | env).items()]
    return [*_UNSHARE, "sh", "-c", _READ_ONLY, "sh", "env", "-i", *variables, *map(str, command)]


def gpuyard(*arguments, **env):
    return confined(sys.executable, "-m", "gpuyard", *arguments, **env)


def output(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return done.stdout + done.stderr


@pytest.fixture(scope="module", autouse=True)
def user_namespaces():
    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this system gives users no namespaces of their own")


def test_the_confinement_is_real():
    assert "uid not found" in output(
        confined(sys.executable, "-c", "import os, pwd; pwd.getpwuid(os.getuid())")
    )
    temporary = "import tempfile; tempfile.TemporaryFile()"
    assert "No usable temporary directory" in output(confined(sys.executable, "-c", temporary))


def test_it_schedules_and_commands_work(cluster):
    sandbox, yard = cluster.sandbox, Yard(cluster)
    kubeconfig = sandbox.user_kubeconfig(*sandbox.operator_identity)
    listen = f"127.0.0.1:{free_ports(1)[0]}"
    sandbox.processes.start("nameless", gpuyard("run", "--kubeconfig", kubeconfig, "--listen", listen))
    try:
        yard.set_up()
        admin = {"KUBECONFIG": cluster.kubeconfig}
        assert "submitted" in output(gpuyard("submit", "train", "--image", "torch", "--gpus", "1", **admin))
        yard.until("train", phase="Running")
        assert "Running" in output(gpuyard("list", **admin))
        for command in (["why", "train"], ["logs", "train"], ["status"], ["history"], ["report"], ["doctor"]):
            said = output(gpuyard(*command, **admin))
            assert said and "Traceback" not in said and "Read-only" not in said
        assert "no home to keep the ledger in; give --database-url" in output(gpuyard("history", **admin))
    finally:
        sandbox.processes.stop("nameless", grace=10)
    assert '"level": "error"' not in sandbox.processes.log("nameless").read_text()


def test_without_a_home_there_is_no_kubeconfig_in_it():
    assert "no cluster found" in output(gpuyard("list"))
