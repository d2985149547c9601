"""The `gpuyard` command. A command's module is imported only when it runs, so each starts quickly.

To add a command, add a row to COMMANDS. To fail with one line and no traceback, raise CommandError.
"""

import importlib
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# name: ("module:attribute", summary). The attribute is a function, or a typer.Typer of subcommands.
COMMANDS = {
    "detach": ("gpuyard.cli.detach:detach", "Hand all work back to Kubernetes, to uninstall."),
    "submit": ("gpuyard.cli.submit:submit", "Submit a job."),
    "list": ("gpuyard.cli.jobs:list_jobs", "List jobs."),
    "wait": ("gpuyard.cli.control:wait", "Wait until jobs have ended."),
    "retry": ("gpuyard.cli.control:retry", "Run a failed job, or an array's failed indexes, again."),
    "suspend": ("gpuyard.cli.control:suspend", "Stop jobs, and keep them out of the queue."),
    "resume": ("gpuyard.cli.control:resume", "Put suspended jobs back in the queue."),
    "delete": ("gpuyard.cli.control:delete", "Delete jobs."),
    "shell": ("gpuyard.cli.interactive:shell", "Open a terminal on new GPUs."),
    "exec": ("gpuyard.cli.interactive:exec_", "Open a terminal in a running job."),
    "forward": ("gpuyard.cli.interactive:forward", "Reach a job's port on this machine."),
    "logs": ("gpuyard.cli.jobs:logs", "Print or follow a job's log."),
    "why": ("gpuyard.cli.jobs:why", "Say why a job waits, and when it will start."),
    "status": ("gpuyard.cli.status:status", "Show the cluster by team, node and person."),
    "user": ("gpuyard.cli.status:user", "Show one person's limits and use."),
    "check": ("gpuyard.cli.preview:check", "Validate manifests, with no cluster."),
    "plan": ("gpuyard.cli.preview:plan", "Show what applying manifests would do."),
    "history": ("gpuyard.cli.history:history", "Who got and gave up which GPUs, when and why."),
    "report": ("gpuyard.cli.report:report", "GPU-hours by team, person and flavor."),
    "dashboard": ("gpuyard.cli.dashboard:dashboard", "Open the dashboard, with your rights."),
    "ledger": ("gpuyard.cli.ledger:app", "Back up, merge or keep a ledger."),
    "doctor": ("gpuyard.cli.doctor:doctor", "Check an install, and say what to mend."),
    "run": ("gpuyard.cli.run:run", "Run the operator."),
    "sandbox": ("gpuyard.cli.sandbox:app", "A local control plane with simulated GPU nodes."),
    "import": ("gpuyard.cli.imports:app", "Translate a Kueue or HiveD set-up into manifests."),
    "inventory": ("gpuyard.cli.inventory:inventory", "Print a node's device annotation from nvidia-smi -L."),
    "simulate": ("gpuyard.cli.simulate:simulate", "Replay a trace of jobs in virtual time."),
}
AFTER_DASHES = "after dashes"
"""In a context's `meta`: how many words follow `--`, which the parser doesn't tell."""
_CLUSTER_FLAGS = ("--kubeconfig", "--context", "--namespace", "-n")


class CommandError(Exception):
    """An expected failure; its text is all that the user sees."""


def _command(name: str, target: Any, summary: str | None = None) -> Any:
    if not isinstance(target, typer.Typer):
        function, target = target, typer.Typer(add_completion=False)
        target.command(name, help=summary)(function)
    command = typer.main.get_command(target)
    command.name = name
    return command


class _LazyGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        """As with kubectl, the flags that choose a cluster may come before the command."""
        at = 0
        while at < len(args) and (args[at].partition("=")[0] in _CLUSTER_FLAGS or args[at].startswith("-n")):
            at += 2 if args[at] in _CLUSTER_FLAGS else 1
        return super().parse_args(ctx, [args[at], *args[:at], *args[at + 1 :]] if at < len(args) else args)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """A stand-in that is enough for the list in --help."""
        return _command(cmd_name, lambda: None, COMMANDS[cmd_name][1]) if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in COMMANDS:
            return super().resolve_command(ctx, args)
        ctx.meta[AFTER_DASHES] = len(args) - args.index("--") - 1 if "--" in args else 0
        module, _, attribute = COMMANDS[args[0]][0].partition(":")
        return args[0], _command(args[0], getattr(importlib.import_module(module), attribute)), args[1:]


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # slow to import

        typer.echo(f"gpuyard {version('gpuyard')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Share one Kubernetes GPU cluster between teams."""


def main() -> None:
    try:
        app(prog_name="gpuyard")
    except Exception as error:
        from gpuyard.kube import KubeError

        if not isinstance(error, CommandError | KubeError | OSError):
            raise
        from gpuyard.cli.output import printable

        typer.echo("error: " + printable(" ".join(str(error).split())), err=True)
        sys.exit(1)
