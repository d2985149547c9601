"""Events on an adopted Job or pod, where its owner looks first."""

import hashlib

from gpuyard.adoption.source import Source
from gpuyard.controller.writing.events import Events, Notice


class Notes:
    """The same words about the same object make one Event, however often they are said."""

    def __init__(self, events: Events) -> None:
        self._events = events

    def tell(self, source: Source, reason: str, message: str, *, warning: bool = False) -> None:
        subject = source.subject | {"namespace": source.meta["namespace"]}
        occasion = hashlib.sha256(f"{subject['uid']}/{reason}/{message}".encode()).hexdigest()[:16]
        name = f"{subject['name'][:200].rstrip('.-')}.{occasion}"
        self._events.post(name, subject, Notice(reason, message), warning=warning)

    def warn(self, source: Source, reason: str, message: str) -> None:
        self.tell(source, reason, message, warning=True)
