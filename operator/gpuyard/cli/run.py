"""`gpuyard run`: the operator. What each flag means and allows is stated once, in OperatorSettings."""

import signal
import sys
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from gpuyard.cli import CommandError
from gpuyard.ledger.location import LedgerError
from gpuyard.settings import ENV_PREFIX, OperatorSettings


def _option(name: str, metavar: str) -> Any:
    field = OperatorSettings.model_fields[name]
    default = False if field.default in (None, "") else str(field.default)
    return typer.Option(
        help=field.description, metavar=metavar, envvar=ENV_PREFIX + name.upper(), show_default=default
    )


def run(
    kubeconfig: Annotated[str | None, _option("kubeconfig", "PATH")] = None,
    context: Annotated[str | None, _option("context", "NAME")] = None,
    listen: Annotated[str | None, _option("listen", "HOST:PORT")] = None,
    database_url: Annotated[str | None, _option("database_url", "URL")] = None,
    ledger_keeper: Annotated[
        bool | None,
        typer.Option(
            "--ledger-keeper",
            help=OperatorSettings.model_fields["ledger_keeper"].description,
            envvar=f"{ENV_PREFIX}LEDGER_KEEPER",
        ),
    ] = None,
    ledger_storage_class: Annotated[str | None, _option("ledger_storage_class", "NAME")] = None,
    prometheus_url: Annotated[str | None, _option("prometheus_url", "URL")] = None,
    portability: Annotated[str | None, _option("portability", "0..1")] = None,
    reshuffle_weight: Annotated[str | None, _option("reshuffle_weight", "gpus|jobs")] = None,
    node_lost_timeout: Annotated[str | None, _option("node_lost_timeout", "DURATION")] = None,
    stuck_margin: Annotated[str | None, _option("stuck_margin", "DURATION")] = None,
    max_borrower_grace: Annotated[str | None, _option("max_borrower_grace", "DURATION")] = None,
    unschedulable_timeout: Annotated[str | None, _option("unschedulable_timeout", "DURATION")] = None,
    pod_name: Annotated[str | None, _option("pod_name", "NAME")] = None,
    pod_ip: Annotated[str | None, _option("pod_ip", "ADDRESS")] = None,
    observe_only: Annotated[
        bool | None,
        typer.Option(
            "--observe-only",
            help=OperatorSettings.model_fields["observe_only"].description,
            envvar=f"{ENV_PREFIX}OBSERVE_ONLY",
        ),
    ] = None,
) -> None:
    """Run the operator until it is told to stop."""
    given = {name: value for name, value in locals().items() if value is not None}
    # The first process of a container ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        settings = OperatorSettings(**given)
    except ValidationError as error:
        problem = error.errors()[0]
        name, text = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        flag = f"--{name.replace('_', '-')} ({ENV_PREFIX}{name.upper()})"
        shown = "" if name.endswith("_url") else f" is {problem['input']!r}:"  # it may hold a password
        raise CommandError(f"{flag}{shown} {text}") from None

    from gpuyard.serve import serve  # slow to import, and of no use to --help

    try:
        serve(settings)
    except LedgerError as error:
        raise CommandError(str(error)) from None
