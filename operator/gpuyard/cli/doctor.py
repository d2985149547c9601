"""`gpuyard doctor`: one line for each check of an install."""

from collections import Counter
from typing import Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.connection import Context, Kubeconfig, Namespace, talk
from gpuyard.cli.output import Format, OutputOption, print_rows
from gpuyard.doctor import Verdict, examine


def doctor(
    operator_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The leader's port. Otherwise found by its Lease."),
    ] = None,
    output: OutputOption = Format.TABLE,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Check an install from end to end, and say what to mend. It changes nothing.

    Exits with 1 if something is broken.
    """
    found = talk(kubeconfig, context, namespace, lambda kube, where: examine(kube, where, operator_url))
    rows = [
        {"result": finding.verdict.name.lower(), "check": name, "finding": " ".join(finding.text.split())}
        for name, finding in found.items()
    ]
    print_rows(rows, ("result", "check", "finding"), output)
    verdicts = Counter(finding.verdict for finding in found.values())
    if unknown := verdicts[Verdict.UNKNOWN]:
        typer.echo(f"{unknown} of {len(found)} checks could not be made in full.", err=True)
    if failed := verdicts[Verdict.BROKEN]:
        raise CommandError(f"{failed} of {len(found)} checks found something broken")
