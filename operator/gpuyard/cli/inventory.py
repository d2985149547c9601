"""`gpuyard inventory`: from what `nvidia-smi -L` prints to the annotation that VisibleDevices reads."""

import json
import re
import sys
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.api import names
from gpuyard.cli import CommandError
from gpuyard.intake.dra import mig_suffix
from gpuyard.intake.errors import Invalid
from gpuyard.intake.inventory import read_inventory

_WHOLE = "nvidia.com/gpu"
_MOST_BYTES = 2**20
_CARD = re.compile(r"GPU (\d{1,4}) ?: .*\(UUID: ?(GPU-[^\s()]+)\)", re.IGNORECASE)
_SLICE = re.compile(r"MIG (\S+) Device \d+ ?: ?\(UUID: ?(MIG-[^\s()]+)\)", re.IGNORECASE)
_MEMORY = re.compile(
    r"(?:\d+ ?[,;]? ?)?(GPU-[^\s,;]+) ?[,; ] ?(?:(\d{1,9})(?: ?MiB)?|\[N/A\])", re.IGNORECASE
)
_HEADER = re.compile(r"(index ?[,;]? ?)?uuid ?[,; ] ?memory\.total.*|.*--query-gpu.*", re.IGNORECASE)
_ABOUT_A_DEVICE = re.compile(r"^(GPU \d|MIG \d|Unable|Failed|No devices)|UUID|(GPU|MIG)-[0-9a-f]{8}", re.I)


class Strategy(StrEnum):
    MIXED = "mixed"
    SINGLE = "single"


class Output(StrEnum):
    JSON = "json"
    PATCH = "patch"


@dataclass
class _Card:
    uuid: str
    slices: list[tuple[str, str]] = field(default_factory=list)
    """Profiles with their UUIDs."""
    memory: str = ""


def inventory(
    file: Annotated[Path, typer.Argument(help="What nvidia-smi -L printed; - is standard input.")] = Path(
        "-"
    ),
    mig_strategy: Annotated[
        Strategy, typer.Option(help="mixed names slices nvidia.com/mig-PROFILE; single, nvidia.com/gpu.")
    ] = Strategy.MIXED,
    group: Annotated[
        list[str] | None, typer.Option(help="Cards that are near each other, such as 0,1. Repeat it.")
    ] = None,
    output: Annotated[
        Output, typer.Option("--output", "-o", help="The annotation's value, or a patch for the node.")
    ] = Output.JSON,
) -> None:
    """Print a node's gpuyard.io/devices annotation from the output of nvidia-smi -L.

    For each card's memory, add that of: nvidia-smi --query-gpu=uuid,memory.total --format=csv
    """
    source = "standard input" if str(file) == "-" else str(file)
    try:
        value = annotation(_read(file), mig_strategy, group or [])
    except Invalid as error:
        raise CommandError(f"{source}: {error}") from None
    patch = {"metadata": {"annotations": {names.DEVICES_ANNOTATION: value}}}
    typer.echo(value if output is Output.JSON else json.dumps(patch))


def annotation(listing: str, strategy: Strategy, groups: list[str]) -> str:
    """Raises Invalid. A card that is cut into slices is offered only as those."""
    cards = _parse(listing)
    profiles = sorted({profile for card in cards.values() for profile, _ in card.slices or [("whole", "")]})
    if strategy is Strategy.SINGLE and len(profiles) > 1:
        raise Invalid(f"--mig-strategy single needs devices of one kind, but these are {', '.join(profiles)}")
    group_of = _groups(groups, cards)
    entries: list[dict[str, object]] = []
    for index, card in sorted(cards.items()):
        place = {"card": index} | ({"group": group_of[index]} if index in group_of else {})
        for profile, uuid in card.slices:
            resource = _WHOLE if strategy is Strategy.SINGLE else f"nvidia.com/mig-{mig_suffix(profile)}"
            entries.append({"uuid": uuid, "resource": resource, **place, "cardUuid": card.uuid})
        if not card.slices:
            size = {"memory": card.memory} if card.memory else {}
            entries.append({"uuid": card.uuid, "resource": _WHOLE, **place, **size})
    value = json.dumps(entries, separators=(",", ":"))
    read_inventory(value)
    return value


def _read(file: Path) -> str:
    if str(file) != "-":
        with file.open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
    elif sys.stdin.isatty():
        raise CommandError("name a file, or pipe a listing in: nvidia-smi -L | gpuyard inventory")
    else:
        data = sys.stdin.buffer.read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise Invalid("is larger than 1 MiB, so it is not the output of nvidia-smi -L")
    return data.decode(json.detect_encoding(data), errors="replace")


def _parse(listing: str) -> dict[int, _Card]:
    """A prompt or a comment is skipped. A line about a device never is, or a card would go missing."""
    cards: dict[int, _Card] = {}
    last, memories = None, dict[str, tuple[int, str]]()
    for number, raw in enumerate(listing.splitlines(), 1):
        line = " ".join(raw.partition("#")[0].split())
        if found := _CARD.fullmatch(line):
            if int(found[1]) in cards:
                raise Invalid(f"line {number}: GPU {found[1]} is listed again; give one node's listing")
            last = cards[int(found[1])] = _Card(_uuid(found[2]))
        elif found := _SLICE.fullmatch(line):
            if last is None:
                raise Invalid(f"line {number}: a MIG slice comes before the line of its GPU")
            last.slices.append((found[1].lower(), _uuid(found[2])))
        elif found := _MEMORY.fullmatch(line):
            memories[_uuid(found[1])] = number, f"{found[2]}Mi" if found[2] else ""
        elif _ABOUT_A_DEVICE.search(line) and not _HEADER.fullmatch(line):
            raise Invalid(f"line {number}: expected `GPU 0: NAME (UUID: GPU-...)`, but found {line[:100]!r}")
    if not cards:
        raise Invalid("lists no GPU; expected lines such as `GPU 0: NAME (UUID: GPU-...)` from nvidia-smi -L")
    for card in cards.values():
        card.memory = memories.pop(card.uuid, (0, ""))[1]
    for uuid, (number, _) in memories.items():
        raise Invalid(
            f"line {number}: {uuid} has a memory, but is not among the cards that nvidia-smi -L lists"
        )
    return cards


def _uuid(text: str) -> str:
    return re.sub("^((gpu|mig)-)+", lambda prefix: prefix[0].upper(), text.lower())


def _groups(groups: list[str], cards: dict[int, _Card]) -> dict[int, str]:
    group_of: dict[int, str] = {}
    known = {str(index): index for index in cards}
    for number, members in enumerate(groups):
        for member in map(str.strip, members.split(",")):
            if member not in known:
                raise Invalid(f"--group {members}: there is no card {member!r}; it has {', '.join(known)}")
            if known[member] in group_of:
                raise Invalid(f"--group {members}: card {member} is in a group already")
            group_of[known[member]] = f"group{number}"
    return group_of
