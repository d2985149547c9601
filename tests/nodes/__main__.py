"""A cluster of real nodes to try things on by hand. See docs/nodes.md."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.sandbox.binaries import find_binaries
from tests.nodes.fixture import real_cluster
from tests.nodes.fixture.leftovers import remove_abandoned
from tests.nodes.fixture.node import inside
from tests.nodes.fixture.programs import HOME, helm, runtime_env

app = typer.Typer(help=__doc__, add_completion=False)
Name = Annotated[str, typer.Option(help="Tells apart clusters that run at the same time.")]


class Operator(StrEnum):
    image = "image"
    checkout = "checkout"
    none = "none"


def _folder(name):
    """A link to the cluster's folder, which exists while the cluster is up."""
    return HOME / f"up-{name}"


def _keeper(name):
    """The ID of the process that holds the cluster, or None."""
    with suppress(FileNotFoundError, ProcessLookupError):
        pid = int((_folder(name) / "keeper").read_text())
        if b"tests.nodes\0keep" in Path(f"/proc/{pid}/cmdline").read_bytes():
            return pid
    return None


@app.command()
def up(name: Name = "default", nodes: int = 3, operator: Operator = Operator.image):
    """Start a cluster and leave it running. GPUYARD_* variables go to its operator."""
    if _keeper(name):
        sys.exit(f"the cluster {name} is already up")
    HOME.mkdir(parents=True, exist_ok=True)
    log = HOME / f"up-{name}.log"
    command = [sys.executable, "-m", "tests.nodes", "keep", name, str(nodes), operator]
    print(f"Starting; its log is {log}")
    with log.open("w") as output:
        keeper = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    try:
        while not _keeper(name):
            if keeper.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.2)
    except KeyboardInterrupt:
        keeper.terminate()
        raise
    print(f"It is up. Try: python -m tests.nodes exec --name {name} kubectl get nodes")


@app.command(hidden=True)
def keep(name: str, nodes: int, operator: Operator):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    helm()
    with real_cluster(nodes, crds=operator != Operator.none) as cluster:
        if operator != Operator.none:
            env = {key: value for key, value in os.environ.items() if key.startswith("GPUYARD_")}
            cluster.install(image=operator == Operator.image, env=env)
        _folder(name).unlink(missing_ok=True)
        _folder(name).symlink_to(cluster.folder)
        with cluster.network():
            (cluster.folder / "keeper").write_text(str(os.getpid()))
            signal.pause()


@app.command("exec", context_settings={"allow_interspersed_args": False})
def execute(
    command: list[str],
    name: Name = "default",
    node: Annotated[str | None, typer.Option(help="Run it on this node, such as node-1.")] = None,
):
    """Run a command in the cluster's network, as its admin, with kubectl, helm and gpuyard on PATH."""
    if not (keeper := _keeper(name)):
        sys.exit(f"the cluster {name} is not up")
    folder, env = _folder(name).resolve(), runtime_env()
    if node and not (folder / node / "pid").exists():
        sys.exit(f"the cluster {name} has no node {node}")
    programs = (Path(sys.executable).parent, find_binaries()["kubectl"].parent, helm().parent)
    env["PATH"] = os.pathsep.join(map(str, (*programs, env["PATH"])))
    env |= {"KUBECONFIG": str(folder / "control/kubeconfig"), "KUBECACHEDIR": str(folder / "kubectl-cache")}
    enter = inside(folder, node) if node else ["nsenter", f"--net=/proc/{keeper}/ns/net"]
    os.execvpe(enter[0], [*enter, *command], os.environ | env)


@app.command()
def down(name: Name = "default"):
    """Stop the cluster and remove all that it had."""
    if keeper := _keeper(name):
        os.kill(keeper, signal.SIGTERM)
        while _folder(name).exists() and Path(f"/proc/{keeper}/ns/net").exists():
            time.sleep(0.2)
    _folder(name).unlink(missing_ok=True)
    remove_abandoned()


app(prog_name="python -m tests.nodes")
