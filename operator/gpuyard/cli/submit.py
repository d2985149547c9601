"""`gpuyard submit`: a GpuJob of one task from flags."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.connection import Context, Kubeconfig, Namespace, talk
from gpuyard.cli.output import print_json, printable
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


def submit(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    image: Annotated[str, _flag("The container image.", "--image", "-i")],
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    gpus: Annotated[int, _flag("GPUs for each pod.", "--gpus", "-g", min=0)] = 1,
    team: Annotated[str | None, _flag("Needed if several serve the namespace.", "--team", "-p")] = None,
    replicas: Annotated[int | None, _flag("How many pods.", "--replicas", "-r")] = None,
    min_replicas: Annotated[int | None, _flag("How many it needs to start; otherwise all.")] = None,
    flavor: Annotated[list[str] | None, _flag("Hardware to run on; repeat it, best first.")] = None,
    resource: Annotated[str | None, _flag("What a GPU is called; otherwise as on the flavor.")] = None,
    cpu: Annotated[str | None, _flag("CPUs for each pod, such as 4 or 500m.")] = None,
    memory: Annotated[str | None, _flag("Memory for each pod, such as 32Gi.")] = None,
    env: Annotated[
        list[str] | None, _flag("A variable; repeat it.", "--env", "-e", metavar="NAME=VALUE")
    ] = None,
    scheduling_class: Annotated[
        SchedulingClass | None, _flag("Whether it may borrow.", "--class", case_sensitive=False)
    ] = None,
    priority: Annotated[int | None, _flag("Its rank in the team, -1 to 1000.")] = None,
    time_limit: Annotated[str | None, _flag("For each attempt, such as 8h.", "--time-limit", "-t")] = None,
    portability: Annotated[float | None, _flag("0 is never moved, 1 moves for free.")] = None,
    max_retries: Annotated[int | None, _flag("Restarts after its own failure.")] = None,
    framework: Annotated[Framework | None, _flag("Sets its variables.", case_sensitive=False)] = None,
    within: Annotated[str | None, _flag("Run inside one of these, such as rack.", metavar="LEVEL")] = None,
    prefer: Annotated[str | None, _flag("The same, only if there is room.", metavar="LEVEL")] = None,
    reservation: Annotated[str | None, _flag("A Reservation to run in.")] = None,
    ttl: Annotated[str | None, _flag("Delete it this long after it finishes, such as 1d.")] = None,
    suspend: Annotated[bool, _flag("Keep it out of the queue for now.", "--suspend")] = False,
    user: Annotated[str | None, _flag("Otherwise the name that the cluster knows you by.")] = None,
    dry_run: Annotated[bool, _flag("Print the manifest and submit nothing.", "--dry-run")] = False,
    wait: Annotated[bool, _flag("Return once it runs; fail if it can't.", "--wait")] = False,
    output: FormOption = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Submit a job."""
    from gpuyard.api.printing import as_yaml
    from gpuyard.api.units import seconds
    from gpuyard.kube import ApiError, resources
    from gpuyard.preview import live
    from gpuyard.views import submission

    try:
        keep = None if ttl is None else int(seconds(ttl))
    except ValueError as error:
        raise CommandError(f"--ttl {ttl!r} {error}") from None
    container = submission.Container(image, command or (), gpus, cpu, memory, env or ())
    task = {"replicas": replicas, "minReplicas": min_replicas, "flavors": flavor, "reservation": reservation}
    spec = {
        "virtualCluster": team,
        "schedulingClass": scheduling_class and scheduling_class.value,
        "priority": priority,
        "timeLimit": time_limit,
        "portability": portability,
        "maxRetries": max_retries,
        "framework": framework and framework.value,
        "topology": {"required": within, "preferred": prefer},
        "ttlSecondsAfterFinished": keep,
        "suspend": suspend or None,
    }

    def build(who: str | None, where: str | None, gpu: str) -> "Object":
        try:
            return submission.manifest(
                name, where, spec | {"user": who}, task | {"template": container.template(gpu)}
            )
        except ValueError as error:
            raise CommandError(str(error)) from None

    async def send(kube: "Client", where: str) -> "Object":
        gpu = resource or await submission.resource_for(kube, flavor or (), team, where)
        job = build(user or await live.who_am_i(kube), where, gpu)
        if dry_run:
            return job
        try:
            job = await kube.create(resources.GPU_JOBS, job, strict=True)
        except ApiError as error:
            if error.status == 404 and error.details.get("kind") != "namespaces":
                raise live.not_installed(kube, resources.GPU_JOBS) from None
            if error.status != 409:
                raise
            raise CommandError(f"{where}/{name} exists; delete it or choose another name") from None
        if output is Form.TEXT:
            typer.echo(f"{where}/{name} submitted")
        if wait:
            job = await submission.started(
                kube, name, where, lambda text: typer.echo(printable(text), err=True)
            )
        return job

    job = build(user, namespace, resource or submission.DEFAULT_RESOURCE)
    if not (dry_run and user and (resource or not flavor)):
        job = talk(kubeconfig, context, namespace, send)
    elif gpus and not resource:
        assumed = submission.DEFAULT_RESOURCE
        typer.echo(f"note: no cluster was asked, so {assumed} is assumed; --resource changes it", err=True)
    if output is Form.JSON:
        print_json(job)
    elif dry_run:
        typer.echo(as_yaml(job), nl=False)
