"""Which jobs' GPUs do nothing, by the metrics of NVIDIA's dcgm-exporter. Whatever is not known is busy."""

import json
from collections import defaultdict
from collections.abc import Iterable
from math import ceil, isfinite

from gpuyard.engine.model import JobSpec, Pod
from gpuyard.engine.record import Record, Stage
from gpuyard.intake.lenient import Json, mapping, mappings, text

_QUIET = {"DCGM_FI_DEV_GPU_UTIL": 0, "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 0.01}
"""The most that each may show of an idle GPU. A MIG slice has only the second."""
_KEPT = "max by (namespace, pod, exported_namespace, exported_pod, UUID, GPU_I_ID)"
_CHECKS = 60
"""At so many instants of the window, a GPU's series must have existed."""


def query(seconds: float) -> str:
    """PromQL that gives 1 for a GPU that has worked in that time, and 0 for one that was idle all of it."""
    step = ceil(seconds * 1000 / _CHECKS)
    window, busy, idle = f"{step * _CHECKS}ms", [], []
    for metric, most in _QUIET.items():
        peak = f"max_over_time({metric}[{window}])"
        whole = f"count_over_time({metric}[{window}:{step}ms]) >= {_CHECKS} and {metric}"
        busy.append(f"{_KEPT}({peak} > {most})")
        idle.append(f"{_KEPT}({peak} <= {most} and sum_over_time({metric}[{window}]) >= 0 and {whole})")
    return f"(({' or '.join(busy)}) * 0 + 1) or (({' or '.join(idle)}) * 0)"


def load_query(node: str) -> str:
    """PromQL for how busy its GPUs have been of late, in percent. Exporters spell its label in two ways."""
    means = (
        f"{scale} * max by (gpu, GPU_I_ID, GPU_I_PROFILE) "
        f"(avg_over_time({metric}{{{label}={json.dumps(node)}}}[5m]))"
        for metric, scale in zip(_QUIET, (1, 100), strict=True)
        for label in ("hostname", "Hostname")
    )
    return " or ".join(means)


def loads(answer: object) -> list[Json]:
    """From Prometheus's answer to `load_query`. Raises ValueError."""
    found = []
    for series in _series(answer):
        labels, value = mapping(series, "metric"), series.get("value")
        if isinstance(value, list) and len(value) == 2 and isfinite(busy := float(text(value[1]))):
            card, profile, part = (text(labels.get(name)) for name in ("gpu", "GPU_I_PROFILE", "GPU_I_ID"))
            found.append({"card": card, "slice": part and f"{profile} #{part}", "busy": round(busy)})
    return sorted(found, key=lambda one: [(len(one[name]), one[name]) for name in ("card", "slice")])


def _series(answer: object) -> list[Json]:
    reply, data = mapping(answer), mapping(answer, "data")
    if reply.get("status") != "success" or reply.get("warnings"):
        raise ValueError(str(reply.get("error") or reply.get("warnings") or "it is no answer to a query"))
    if data.get("resultType") != "vector" or not isinstance(data.get("result"), list):
        raise ValueError("it is no list of series")
    return mappings(data["result"])


class Activity:
    def __init__(self, answer: object) -> None:
        """From Prometheus's answer to `query`. Raises ValueError for anything else, or for a partial one."""
        self._of_pod: dict[str, dict[tuple[str, str], bool]] = defaultdict(dict)
        self._cards: dict[str, bool] = {}
        for series in _series(answer):
            labels, value = mapping(series, "metric"), series.get("value")
            idle = isinstance(value, list) and value[1:] == ["0"]
            # Unless Prometheus honours the exporter's labels, `pod` is the exporter's own.
            prefix = "exported_" * ("exported_pod" in labels)
            pod = self._of_pod[f"{text(labels.get(prefix + 'namespace'))}/{text(labels.get(prefix + 'pod'))}"]
            card, part = text(labels.get("UUID")), text(labels.get("GPU_I_ID"))
            pod[card, part] = idle and pod.get((card, part), True)
            self._cards[card] = idle and self._cards.get(card, True)

    def is_idle(self, spec: JobSpec, record: Record, pods: Iterable[Pod]) -> bool:
        """Whether it holds GPUs, and every one of them is known to have been idle."""
        gpus = {task.name: task.gpus for task in spec.tasks}
        live = {(o.serial, o.task, o.replica): pod for pod in pods if (o := pod.owner) and not pod.finished}
        runs = (run for run in record.runs if run.stage is not Stage.CLAIMED)
        verdicts = [
            self._idles(live.get((run.serial, spot.task, spot.replica)), gpus[spot.task], spot.devices)
            for run in runs
            for spot in run.spots
            if gpus.get(spot.task) and (spot.task, spot.replica) not in record.succeeded
        ]
        return bool(verdicts) and all(verdicts)

    def _idles(self, pod: Pod | None, gpus: int, devices: tuple[str, ...]) -> bool:
        if pod is None:
            return False
        if seen := self._of_pod.get(pod.name):
            return len(seen) >= gpus and all(seen.values())
        return len(devices) == gpus and all(self._cards.get(uuid, False) for uuid in devices)
