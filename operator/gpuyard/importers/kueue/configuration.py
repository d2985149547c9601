"""Kueue's Configuration. Its waitForPodsReady becomes every team's default."""

from collections.abc import Sequence
from typing import Any

from gpuyard.api import units
from gpuyard.importers.source import Field

_NEVER = "365d"
_MOST_REQUEUES = 1000


def wait_for_pods_ready(configuration: Field | None, queues: Sequence[Field]) -> dict[str, Any]:
    if configuration is None or not configuration["waitForPodsReady"]:
        if not queues:
            return {}
        # The input doesn't tell Kueue's version, and the longer timeout evicts no job that ran there.
        (configuration["waitForPodsReady"] if configuration else queues[0]).approximate(
            "the input has no waitForPodsReady, which Kueue before 0.19 takes as off, so every team's "
            f"jobDefaults.waitForPodsReady.timeout is {_NEVER}; the default of 0.19 and later is 30m"
        )
        return {"timeout": _NEVER}
    field = configuration["waitForPodsReady"]
    if not queues:
        field.drop("it is a setting of teams, and the input has no ClusterQueue")
        return {}
    v1beta1 = configuration["apiVersion"].text().endswith("v1beta1")
    if configuration["featureGates"]["DisableWaitForPodsReady"].flag() or (
        v1beta1 and not field["enable"].flag()
    ):
        field.take()
        field.approximate(f"it is not enabled; it can't be turned off here, so the timeout is {_NEVER}")
        return {"timeout": _NEVER}
    settings: dict[str, Any] = {"timeout": _duration(field["timeout"]) or ("5m" if v1beta1 else "30m")}
    if recovery := field["recoveryTimeout"]:
        settings["recoveryTimeout"] = _duration(recovery) or _NEVER
        if not _duration(recovery):
            recovery.approximate(f"it can't be turned off, so it is {_NEVER}")
    else:
        recovery.approximate(
            f"a job that is unready for {settings['timeout']} is requeued; Kueue before 0.16 let it run on"
        )
    if field["blockAdmission"].flag():
        field["blockAdmission"].drop("every pod has a node before its gang starts, so gangs can't deadlock")
    return settings | _backoff(field["requeuingStrategy"])


def _duration(field: Field) -> str | None:
    """None if it is absent or zero."""
    text = field.text("0")
    try:
        return text if units.seconds(text) else None
    except ValueError as error:
        field.fail(str(error))


def _backoff(strategy: Field) -> dict[str, int]:
    if strategy["timestamp"].choice("Eviction", "Creation") == "Creation":
        strategy["timestamp"].drop("a job that timed out goes to the back of its priority")
    settings = {}
    for key in ("backoffBaseSeconds", "backoffMaxSeconds"):
        if strategy[key]:
            settings[key] = max(strategy[key].integer(), 1)
            if not strategy[key].raw:
                strategy[key].approximate("the least delay is 1")
    limit = strategy["backoffLimitCount"]
    count = min(limit.integer(), _MOST_REQUEUES) if limit else _MOST_REQUEUES
    base, most = settings.get("backoffBaseSeconds", 60), settings.get("backoffMaxSeconds", 3600)
    requeues = ((most - 1) // base).bit_length() + 1
    if requeues < count:
        limit.approximate(
            f"a job is deactivated after {requeues} requeues, when the delay is backoffMaxSeconds"
        )
    return settings | {"backoffLimitCount": count}


def note_device_classes(configuration: Field | None) -> None:
    for mapping in configuration["resources"]["deviceClassMappings"].items() if configuration else ():
        mapping.take()
        mapping.to_do(
            f"{mapping['name'].text()} needs a flavor with devices.assignment DRA and a deviceClassName; "
            "only GpuJobs can run on it"
        )
