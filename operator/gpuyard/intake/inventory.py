"""The annotation in which a node lists its devices, for flavors that assign them by VisibleDevices."""

import json
from collections import Counter
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from gpuyard.api import names
from gpuyard.api.fields import Model, Quantity, describe, matches
from gpuyard.api.flavor import ResourceName
from gpuyard.api.units import millis
from gpuyard.engine.model import Device
from gpuyard.intake.errors import Invalid

UUID = r"^[A-Za-z0-9][-A-Za-z0-9_.:/]{0,63}$"
_NOT_DEVICES = ("all", "none", "void")
_Uuid = Annotated[str, matches(UUID, "must be a UUID such as GPU-5d1c... or MIG-9f2e...")]


class _Entry(Model):
    uuid: _Uuid
    resource: ResourceName
    card: Annotated[int, Field(ge=0)] | Annotated[str, Field(pattern="^(0|[1-9][0-9]{0,3})$")]
    card_uuid: _Uuid | None = None
    group: Annotated[str, Field(max_length=63)] = ""
    memory: Quantity = 0


_ENTRIES = TypeAdapter(list[_Entry])


def read_inventory(annotation: str) -> tuple[Device, ...]:
    """Raises Invalid."""
    field = f"annotation {names.DEVICES_ANNOTATION}"
    try:
        entries = _ENTRIES.validate_python(json.loads(annotation.lstrip("\ufeff")))
    except ValidationError as error:
        raise Invalid(describe(error, field)[:400]) from None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{field}: is not JSON ({error}); `gpuyard inventory` prints it") from None
    for uuid, times in Counter(entry.uuid for entry in entries).items():
        if times > 1:
            raise Invalid(f"{field}: {uuid} is listed {times} times; maxPodsPerDevice shares a device")
        if uuid in _NOT_DEVICES:
            raise Invalid(f"{field}: {uuid} is not the UUID of one device")
    return tuple(
        Device(e.uuid, e.resource, str(e.card), e.card_uuid or "", e.group, millis(e.memory) // 1000)
        for e in entries
    )
