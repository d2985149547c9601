"""The names of a job's pods and Service. They follow from the job, so that creating them can be repeated."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

_SERVICE_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:5]


def pod_name(job: str, uid: str, round_: str, task: str, replica: int) -> str:
    """`round_` tells the pod from others that stood for the same replica."""
    return f"{pod_prefix(job, uid)}{round_}-{hostname(task, replica)}"


def pod_prefix(job: str, uid: str) -> str:
    return f"{job}-{_digest(uid)}-"


def lead_task(job: Mapping[str, Any]) -> str:
    """Its first replica's log is the job's."""
    tasks = [str(task["name"]) for task in job["spec"]["tasks"]]
    return "master" if "master" in tasks else tasks[0]


def hostname(task: str, replica: int) -> str:
    return f"{task}-{replica}"


def service_name(job: str) -> str:
    """The job's own name, unless it has a dot or begins with a digit, which a Service's may not."""
    if _SERVICE_NAME.fullmatch(job):
        return job
    return f"gj-{job.replace('.', '-')[:54]}-{_digest(job)}"
