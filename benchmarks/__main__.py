"""`python -m benchmarks [NAME...]`: runs benchmarks. It exits with 1 if one missed a target or broke."""

import argparse
import ast
import importlib
import subprocess
import sys
import traceback
from pathlib import Path

from rich.console import Console

from benchmarks.figures import Figure, Options, Skipped, print_figures


def discover() -> dict[str, str]:
    """Names with their titles. Nothing is imported, so one benchmark's imports don't weigh on another."""
    found = {}
    for file in sorted(Path(__file__).parent.glob("[!_]*.py")):
        tree = ast.parse(file.read_text(encoding="utf-8"))
        functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
        if any(f.name == "run" and len(f.args.args) == 1 for f in functions):
            found[file.stem] = (ast.get_docstring(tree) or "").partition("\n")[0]
    return found


def _measure(name: str, options: Options, console: Console) -> bool:
    """Whether it kept all its targets. The figures from before a failure are still printed."""
    figures: list[Figure] = []
    broke = False
    try:
        figures.extend(importlib.import_module(f"benchmarks.{name}").run(options))
    except Skipped as why:
        console.print(f"  skipped: {why}\n")
    except Exception:
        traceback.print_exc()
        broke = True
    if figures:
        print_figures(console, figures)
    return not broke and not any(figure.missed for figure in figures)


def main() -> int:
    known = discover()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; otherwise all")
    parser.add_argument("--philly", type=Path, metavar="DIR", help="where the Philly trace is")
    parser.add_argument("--openb", type=Path, metavar="DIR", help="where Alibaba's nodes and pods are")
    parser.add_argument(
        "--quick",
        type=float,
        default=1,
        metavar="FRACTION",
        help="shrink the control-plane benchmarks, such as to 0.1; the targets are meant for the full size",
    )
    arguments = parser.parse_args()
    if not 0 < arguments.quick <= 1:
        parser.error("--quick must be above 0 and at most 1")
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no benchmark {unknown[0]}; there are {', '.join(known)}")
    console = Console(markup=False, highlight=False, width=None if sys.stdout.isatty() else 140)
    if len(arguments.names) == 1:
        name = arguments.names[0]
        console.print(f"{name}: {known[name]}", style="bold")
        return (
            0 if _measure(name, Options(arguments.philly, arguments.quick, arguments.openb), console) else 1
        )
    # Each has a process of its own, since one's heap and collector settings would slow the next.
    flags = [f"--{flag}={value}" for flag, value in vars(arguments).items() if value and flag != "names"]
    command = [sys.executable, "-m", "benchmarks", *flags]
    if failed := [name for name in arguments.names or known if subprocess.call([*command, name])]:
        console.print(f"Missed a target or broke: {', '.join(failed)}", style="bold red")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
