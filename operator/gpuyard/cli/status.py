"""`gpuyard status` and `user`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli.connection import Context, Kubeconfig, OnlyNamespace, talk
from gpuyard.cli.sections import Form, FormOption, MarkdownOption, Section, print_view

if TYPE_CHECKING:
    from gpuyard.kube import Client, Object

_USE = (
    "group? priority? gpus gpu_limit? borrowed cpu cpu_limit? memory memory_limit? running waiting "
    "recent_gpu_hours?"
)
_BUDGETS = Section("budgets", "Budgets", "team user? amount spent period resets_at when_spent")
_RESERVATIONS = Section(
    "reservations", "Reservations", "reservation phase team users? flavor gpus nodes cards? start end reason?"
)
_STATUS = (
    Section("flavors", "Flavors", "flavor nodes capacity healthy promised used short problem?", "None."),
    Section(
        "teams",
        "Teams",
        "team department? flavor promised in_quota borrowed short idle_gpus? idle_gpu_hours? problem?",
        "None.",
    ),
    _BUDGETS,
    Section("nodes", "Nodes", "node flavor state gpus used borrowed others reserved? jobs"),
    Section(
        "devices",
        "Devices",
        "node card device resource memory? fraction? job user team priority entitlement reserved?",
    ),
    Section("people", "People", f"user team {_USE}"),
    Section("running", "Running", "job team user? priority gpus entitlement nodes idle_since?"),
    Section("waiting", "Waiting", "job team user? priority gpus reason message"),
    _RESERVATIONS,
)
_USER = (
    Section("teams", "Limits and use", f"user team {_USE} workspace?", "No team has terms or jobs for them."),
    _BUDGETS,
    Section("jobs", "Jobs", "job team priority gpus phase entitlement nodes reason message"),
    _RESERVATIONS,
)


def status(
    markdown: MarkdownOption = False,
    output: FormOption = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: OnlyNamespace = None,
) -> None:
    """Show the cluster by flavor, team, node, device and person."""
    from gpuyard.kube import resources
    from gpuyard.preview import live
    from gpuyard.views.status import status_view

    async def look(kube: "Client", where: str) -> live.Live:
        found = await live.read_jobs(kube, namespace, where)
        await live.read(
            kube, (*live.SETTINGS, resources.NODES), (resources.NAMESPACES, resources.PODS), found
        )
        await live.read_devices(kube, found)
        return found

    print_view(status_view(talk(kubeconfig, context, namespace, look)), _STATUS, output, markdown)


def user(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Otherwise you.")] = None,
    markdown: MarkdownOption = False,
    output: FormOption = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: OnlyNamespace = None,
) -> None:
    """Show one person's limits, use, jobs and reservations."""
    from gpuyard.kube import resources
    from gpuyard.preview import live
    from gpuyard.views.people import person_view

    async def look(kube: "Client", where: str) -> "Object":
        found = await live.read_jobs(kube, namespace, where)
        await live.read(kube, optional=(*live.SETTINGS, resources.NAMESPACES), live=found)
        return person_view(found, name or await live.who_am_i(kube))

    print_view(talk(kubeconfig, context, namespace, look), _USER, output, markdown)
