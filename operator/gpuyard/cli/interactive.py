"""`gpuyard shell`, `exec` and `forward`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.cli import submit as flags
from gpuyard.cli.connection import (
    ArrayIndex,
    ContainerName,
    Context,
    JobName,
    Kubeconfig,
    Namespace,
    Replica,
    Task,
    duration,
    talk,
)
from gpuyard.cli.output import note

if TYPE_CHECKING:
    from gpuyard.kube import Client

_GRACE, _SHORTEST_LINGER = 5, 3

Command = Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Otherwise a shell.")]


def shell(
    image: flags.Image,
    command: Command = None,
    gpus: flags.Gpus = 1,
    gpu_memory: flags.GpuMemory = None,
    team: flags.Team = None,
    flavor: flags.Flavors = None,
    resource: flags.GpuName = None,
    cpu: flags.Cpu = None,
    memory: flags.Memory = None,
    env: flags.Env = None,
    volume: flags.Volumes = None,
    secret: flags.Secrets = None,
    shm: flags.Shm = None,
    port: flags.Ports = None,
    scheduling_class: flags.Class = None,
    time_limit: flags.TimeLimit = None,
    reservation: flags.Reservation = None,
    linger: Annotated[
        str, typer.Option(help="How long the GPUs are kept once the connection is lost.")
    ] = "1m",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Open a terminal on new GPUs, which are given back when it ends."""
    from gpuyard.cli.terminal import streams
    from gpuyard.views import sessions, submission
    from gpuyard.views.container import Container

    seconds = max(int(duration("--linger", linger) or 0), _SHORTEST_LINGER)
    whole, part = flags.gpu_fields(gpus, gpu_memory)
    container = Container(
        image,
        sessions.IDLE,
        whole,
        cpu,
        memory,
        env or (),
        volume or (),
        secret or (),
        shm,
        port or (),
        _GRACE,
    )
    spec = {"virtualCluster": team, "timeLimit": time_limit, "portability": 0}
    spec |= {"schedulingClass": scheduling_class and scheduling_class.value}
    task = {"flavors": flavor, "reservation": reservation, **part}
    order = submission.Order(submission.generated_name("shell"), container, spec, task, resource)

    async def session(kube: "Client", where: str) -> int:
        return await sessions.shell(kube, order, where, seconds, command or (), streams, note)

    raise typer.Exit(talk(kubeconfig, context, namespace, session))


def exec_(
    job: JobName,
    command: Command = None,
    index: ArrayIndex = None,
    task: Task = None,
    replica: Replica = None,
    container: ContainerName = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Open a terminal, or run a command, in a running job."""
    from gpuyard.cli.terminal import streams
    from gpuyard.views import logs, sessions

    async def session(kube: "Client", where: str) -> int:
        pod = await sessions.running_pod(kube, job, where, index, logs.Choice(task, replica))
        return await sessions.run(kube, pod, container, command or (), streams)

    raise typer.Exit(talk(kubeconfig, context, namespace, session))


def forward(
    job: JobName,
    ports: Annotated[
        list[str] | None,
        typer.Argument(metavar="[[LOCAL:]PORT...]", help="Otherwise its own. LOCAL 0 is any."),
    ] = None,
    index: ArrayIndex = None,
    task: Task = None,
    replica: Replica = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Reach a job's port on this machine's loopback, until Ctrl-C or the end of its pod."""
    from gpuyard.views import logs, sessions

    wanted = [_pair(text) for text in ports or ()]

    async def serve(kube: "Client", where: str) -> None:
        pod = await sessions.running_pod(kube, job, where, index, logs.Choice(task, replica))
        await sessions.forward(kube, pod, wanted, typer.echo, note)
        raise CommandError(f"{pod['metadata']['name']} has ended; `gpuyard why {job}` says why")

    talk(kubeconfig, context, namespace, serve)


def _pair(text: str) -> tuple[int, int]:
    if found := re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text):
        local, remote = int(found[1] or found[2]), int(found[2])
        if remote and max(local, remote) < 2**16:
            return local, remote
    raise CommandError(f"{text!r} must be a port, such as 8888, or LOCAL:PORT")
