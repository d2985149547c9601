"""`gpuyard sandbox up` and `down`."""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from gpuyard.sandbox import detached
from gpuyard.sandbox.nodes import DEFAULT_PRODUCT

app = typer.Typer(
    help="A local control plane with simulated GPU nodes.", no_args_is_help=True, add_completion=False
)
Name = Annotated[str, typer.Option(help="Tells sandboxes apart, if you run several.")]


@app.command()
def up(
    nodes: Annotated[int, typer.Option(min=0, max=10_000, help="How many nodes.")] = 4,
    gpus: Annotated[int, typer.Option(min=0, max=1_024, help="GPUs on each node.")] = 8,
    product: Annotated[str, typer.Option(help="The nodes' nvidia.com/gpu.product label.")] = DEFAULT_PRODUCT,
    operator: Annotated[bool, typer.Option("--operator", help="Also run the operator.")] = False,
    audit: Annotated[bool, typer.Option("--audit", help="Log every write to the API server.")] = False,
    name: Name = "default",
) -> None:
    """Start a sandbox and leave it running. The output is fit for a shell's eval."""
    typer.echo("Starting the sandbox...", err=True)
    started = detached.up(detached.Wish(name, nodes, gpus, product, operator, audit))
    directory = Path(started.directory)
    kubeconfig = quote(str(directory / "kubeconfig"))
    as_operator = quote(str(directory / "operator.kubeconfig"))
    lines = [
        f"# The sandbox is up. Nodes: {nodes}. Simulated GPUs on each: {gpus}. To use it in a shell:",
        f"export KUBECONFIG={kubeconfig}",
        f'export PATH={quote(str(directory / "bin"))}:"$PATH"',
        "# Then try:  kubectl get nodes",
        f"# Operator:  running, with its dashboard at {started.operator_url}"
        if started.operator_url
        else f"# Operator:  start it with gpuyard run --kubeconfig {as_operator}",
        f"# Logs:      {directory / 'logs'}",
        *([f"# Writes:    {directory / 'audit.log'}"] if audit else []),
        "# To stop:   gpuyard sandbox down" + ("" if name == "default" else f" --name {name}"),
    ]
    typer.echo("\n".join(lines))


@app.command()
def down(name: Name = "default") -> None:
    """Stop a sandbox and delete its data."""
    typer.echo(f"Stopped sandbox {name}." if detached.down(name) else f"Sandbox {name} is not running.")
