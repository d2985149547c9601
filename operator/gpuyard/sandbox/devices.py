"""Simulated cards and MIG slices, as NVIDIA's DRA driver and `nvidia-smi -L` would show them.

`python -m gpuyard.sandbox.devices NODE` prints the objects to apply. Each two cards share a PCIe root.
"""

import uuid
from dataclasses import dataclass
from typing import Annotated

import typer
import yaml

from gpuyard.kube import Object

DRIVER = "gpu.nvidia.com"
_API = "resource.k8s.io/v1"
_PRODUCT, _MEMORY = "NVIDIA A100-SXM4-80GB", 81920


@dataclass(frozen=True, slots=True)
class Cards:
    node: str
    count: int = 4
    profiles: tuple[str, ...] = ()
    """The MIG slices that each card is cut into, such as `2g.20gb`; none for whole cards."""
    shared: bool = False
    """Whether claims can each take some of a card's memory, as with `--consumable-shares=unlimited`."""

    def uuid(self, card: int, part: int | None = None) -> str:
        """Of a card, or of one of its slices."""
        unique = uuid.uuid5(uuid.NAMESPACE_OID, f"{self.node}/{card}/{part}")
        return f"{'GPU' if part is None else 'MIG'}-{unique}"

    def listing(self) -> str:
        """What `nvidia-smi -L` prints."""
        lines = []
        for card in range(self.count):
            lines.append(f"GPU {card}: {_PRODUCT} (UUID: {self.uuid(card)})\n")
            lines += (
                f"  MIG {profile:<11} Device {part:>2}: (UUID: {self.uuid(card, part)})\n"
                for part, profile in enumerate(self.profiles)
            )
        return "".join(lines)

    def memories(self) -> str:
        """What `nvidia-smi --query-gpu=uuid,memory.total --format=csv` prints."""
        rows = (f"{self.uuid(card)}, {_MEMORY} MiB\n" for card in range(self.count))
        return "".join(["uuid, memory.total [MiB]\n", *rows])

    def resource_slice(self, generation: int = 1) -> Object:
        return {
            "apiVersion": _API,
            "kind": "ResourceSlice",
            "metadata": {"name": f"{self.node}-{DRIVER}"},
            "spec": {
                "driver": DRIVER,
                "nodeName": self.node,
                "pool": {"name": self.node, "generation": generation, "resourceSliceCount": 1},
                "devices": [device for card in range(self.count) for device in self._devices(card)],
            },
        }

    def resource_slices(self) -> list[Object]:
        """One for each card if they are shared, which Kubernetes 1.34 needs."""
        whole = self.resource_slice()
        pool = whole["spec"]["pool"] | {"resourceSliceCount": self.count}
        each = (
            whole
            | {
                "metadata": {"name": f"{whole['metadata']['name']}-{card}"},
                "spec": whole["spec"] | {"pool": pool, "devices": self._devices(card)},
            }
            for card in range(self.count)
        )
        return list(each) if self.shared else [whole]

    def _devices(self, card: int) -> list[Object]:
        common = {"productName": _PRODUCT, "resource.kubernetes.io/pcieRoot": f"pci0000:{card // 2:02x}"}
        if not self.profiles:
            whole = _device(f"gpu-{card}", common | {"type": "gpu", "uuid": self.uuid(card)})
            memory: Object = {"value": f"{_MEMORY}Mi"}
            if self.shared:
                whole["allowMultipleAllocations"] = True
                sizes = {"min": "0", "max": memory["value"], "step": "1Mi"}
                memory["requestPolicy"] = {"default": "0", "validRange": sizes}
            return [whole | {"capacity": {"memory": memory}}]
        common |= {"type": "mig", "parentUUID": self.uuid(card)}
        return [
            _device(
                f"gpu-{card}-mig-{''.join(filter(str.isalnum, profile))}-{part}",
                common | {"uuid": self.uuid(card, part), "profile": profile},
            )
            for part, profile in enumerate(self.profiles)
        ]


def _device(name: str, attributes: dict[str, str]) -> Object:
    return {"name": name, "attributes": {key: {"string": value} for key, value in attributes.items()}}


def device_classes() -> list[Object]:
    """gpu.nvidia.com for whole cards and mig.nvidia.com for slices."""
    selects = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type =="
    return [
        {
            "apiVersion": _API,
            "kind": "DeviceClass",
            "metadata": {"name": f"{kind}.nvidia.com"},
            "spec": {"selectors": [{"cel": {"expression": f"{selects} '{kind}'"}}]},
        }
        for kind in ("gpu", "mig")
    ]


def _print(
    node: str,
    cards: Annotated[int, typer.Option(min=1, max=16, help="How many cards it has.")] = 4,
    mig: Annotated[
        list[str] | None, typer.Option(help="A slice of each card, such as 2g.20gb; repeat it.")
    ] = None,
    shared: Annotated[bool, typer.Option("--shared", help="Let claims take parts of a card.")] = False,
) -> None:
    """Print NVIDIA's DeviceClasses and a ResourceSlice for a sandbox node."""
    objects = [*device_classes(), *Cards(node, cards, tuple(mig or ()), shared).resource_slices()]
    typer.echo(yaml.safe_dump_all(objects, sort_keys=False), nl=False)


if __name__ == "__main__":
    typer.run(_print)
