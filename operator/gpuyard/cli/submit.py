"""`gpuyard submit`: a GpuJob of one task from flags."""

import math
import re
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuyard.cli import AFTER_DASHES, CommandError
from gpuyard.cli.connection import Context, Kubeconfig, Namespace, duration, talk
from gpuyard.cli.output import note, print_json
from gpuyard.cli.sections import Form, FormOption

if TYPE_CHECKING:
    from gpuyard.kube import Client, Object


class SchedulingClass(StrEnum):
    FLEXIBLE = "Flexible"
    GUARANTEED = "Guaranteed"
    OPPORTUNISTIC = "Opportunistic"


class Framework(StrEnum):
    PYTORCH = "PyTorch"
    TENSORFLOW = "TensorFlow"


def _flag(help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, help=help, **options)


def _no_terminal(wanted: bool) -> None:
    if wanted:
        raise CommandError("a submitted job has no terminal; for one, run `gpuyard shell -g 1 -i IMAGE`")


Image = Annotated[str, _flag("The container image.", "--image", "-i")]
Gpus = Annotated[float, _flag("GPUs for each pod, or a part of one, such as 0.25.", "--gpus", "-g", min=0)]
GpuMemory = Annotated[str | None, _flag("Take only so much of one GPU, such as 10Gi.")]
Team = Annotated[str | None, _flag("Needed if several serve the namespace.", "--team", "-p")]
Flavors = Annotated[list[str] | None, _flag("Hardware to run on; repeat it, best first.")]
GpuName = Annotated[str | None, _flag("What a GPU is called; otherwise as on the flavor.")]
Cpu = Annotated[str | None, _flag("CPUs for each pod, such as 4 or 500m.")]
Memory = Annotated[str | None, _flag("Memory for each pod, such as 32Gi.")]
Env = Annotated[list[str] | None, _flag("A variable; repeat it.", "--env", "-e", metavar="NAME=VALUE")]
Volumes = Annotated[list[str] | None, _flag("A claim to mount; repeat it.", metavar="CLAIM:/PATH[:ro]")]
Secrets = Annotated[
    list[str] | None, _flag("As variables or, with a path, as files.", metavar="NAME[:/PATH]")
]
Shm = Annotated[str | None, _flag("The most in /dev/shm; otherwise as much as its memory allows.")]
Ports = Annotated[list[int] | None, _flag("A port for `gpuyard forward`; repeat it.", min=1, max=65535)]
Class = Annotated[SchedulingClass | None, _flag("Whether it may borrow.", "--class", case_sensitive=False)]
TimeLimit = Annotated[str | None, _flag("For each attempt, such as 8h.", "--time-limit", "-t")]
Reservation = Annotated[str | None, _flag("A Reservation to run in.")]


def submit(
    ctx: typer.Context,
    image: Image,
    words: Annotated[list[str] | None, typer.Argument(metavar="[NAME] [-- COMMAND...]")] = None,
    gpus: Gpus = 1,
    gpu_memory: GpuMemory = None,
    team: Team = None,
    replicas: Annotated[int | None, _flag("How many pods.", "--replicas", "-r")] = None,
    min_replicas: Annotated[int | None, _flag("How many it needs to start; otherwise all.")] = None,
    array: Annotated[
        str | None, _flag("A job for each index: 0-199%10 is ten at a time.", metavar="INDEXES")
    ] = None,
    after: Annotated[
        list[str] | None, _flag("Start when that has succeeded; repeat it.", metavar="JOB[:failed|:finished]")
    ] = None,
    flavor: Flavors = None,
    resource: GpuName = None,
    cpu: Cpu = None,
    memory: Memory = None,
    env: Env = None,
    volume: Volumes = None,
    secret: Secrets = None,
    shm: Shm = None,
    port: Ports = None,
    scheduling_class: Class = None,
    priority: Annotated[int | None, _flag("Its rank in the team, -1 to 1000.")] = None,
    time_limit: TimeLimit = None,
    requeue: Annotated[bool, _flag("Queue it again at its time limit.", "--requeue")] = False,
    grace: Annotated[str | None, _flag("From SIGTERM to SIGKILL, such as 5m; otherwise 30s.")] = None,
    portability: Annotated[float | None, _flag("0 is never moved, 1 moves for free.")] = None,
    max_retries: Annotated[int | None, _flag("Restarts after its own failure.")] = None,
    framework: Annotated[Framework | None, _flag("Sets its variables.", case_sensitive=False)] = None,
    within: Annotated[str | None, _flag("Run inside one of these, such as rack.", metavar="LEVEL")] = None,
    prefer: Annotated[str | None, _flag("The same, only if there is room.", metavar="LEVEL")] = None,
    reservation: Reservation = None,
    ttl: Annotated[str | None, _flag("Delete it this long after it finishes, such as 1d.")] = None,
    suspend: Annotated[bool, _flag("Keep it out of the queue for now.", "--suspend")] = False,
    user: Annotated[str | None, _flag("Otherwise the name that the cluster knows you by.")] = None,
    dry_run: Annotated[bool, _flag("Print the manifest and submit nothing.", "--dry-run")] = False,
    wait: Annotated[bool, _flag("Return once it runs; fail if it can't.", "--wait")] = False,
    _terminal: Annotated[
        bool, _flag("", "-it", "-ti", "--tty", hidden=True, is_eager=True, callback=_no_terminal)
    ] = False,
    output: FormOption = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Submit a job. Without a name, it gets one after its image."""
    from gpuyard.api.printing import as_yaml
    from gpuyard.views import submission
    from gpuyard.views.container import Container

    words = words or []
    named = len(words) > ctx.meta[AFTER_DASHES]
    name, command = (words[0], words[1:]) if named else (submission.generated_name(image), words)
    keep, stop = (duration(flag, text) for flag, text in (("--ttl", ttl), ("--grace", grace)))
    whole, part = gpu_fields(gpus, gpu_memory)
    container = Container(
        image, command, whole, cpu, memory, env or (), volume or (), secret or (), shm, port or (),
        None if stop is None else math.ceil(stop),
    )  # fmt: skip
    task = {"replicas": replicas, "minReplicas": min_replicas, "flavors": flavor, "reservation": reservation}
    spec = {
        "virtualCluster": team,
        "array": None if array is None else _array(array),
        "after": [_dependency(text) for text in after or ()],
        "schedulingClass": scheduling_class and scheduling_class.value,
        "priority": priority,
        "timeLimit": time_limit,
        "onTimeLimit": "Requeue" if requeue else None,
        "portability": portability,
        "maxRetries": max_retries,
        "framework": framework and framework.value,
        "topology": {"required": within, "preferred": prefer},
        "ttlSecondsAfterFinished": None if keep is None else int(keep),
        "suspend": suspend or None,
    }
    order = submission.Order(name, container, spec, task | part, resource, user)

    async def send(kube: "Client", where: str) -> "Object":
        job, warning = await submission.completed(kube, order, where)
        job = job if dry_run else await submission.create(kube, job)
        if warning:
            note(warning)
        if dry_run:
            return job
        if output is Form.TEXT:
            typer.echo(f"{where}/{name} submitted")
        return await submission.started(kube, name, where, note) if wait else job

    job = order.manifest(namespace)
    if not (dry_run and user and (resource or not flavor)):
        job = talk(kubeconfig, context, namespace, send)
    elif gpus and not resource:
        note(
            f"note: no cluster was asked, so {submission.DEFAULT_RESOURCE} is assumed; --resource changes it"
        )
    if output is Form.JSON:
        print_json(job)
    elif dry_run:
        typer.echo(as_yaml(job), nl=False)


def gpu_fields(gpus: float, memory: str | None) -> tuple[int, "Object"]:
    """What the template asks for, and the task's fields if that is for only a part."""
    if not (0.001 <= gpus < 1 or float(gpus).is_integer()):
        raise CommandError(f"--gpus {gpus:g} must be a whole number, or a part of one GPU such as 0.25")
    if memory is not None and gpus != 1:
        raise CommandError("--gpu-memory is a part of one GPU, so it can't go with --gpus")
    return math.ceil(gpus), {"gpuFraction": gpus if gpus % 1 else None, "gpuMemory": memory}


def _array(text: str) -> "Object":
    from gpuyard.api.indexes import spans

    indexes, percent, most = text.partition("%")
    try:
        spans(indexes)
        if percent and not re.fullmatch("[1-9][0-9]{0,8}", most):
            raise ValueError("after % comes how many may run at once, such as 10")
    except ValueError as error:
        raise CommandError(f"--array {text[:60]!r}: {error}") from None
    return {"indexes": indexes} | ({"maxParallel": int(most)} if percent else {})


def _dependency(text: str) -> "Object":
    job, colon, condition = text.partition(":")
    if colon and condition.lower() not in ("succeeded", "failed", "finished"):
        raise CommandError(f"--after {text!r} must be JOB, JOB:failed or JOB:finished")
    return {"job": job, "condition": condition.capitalize() or "Succeeded"}
