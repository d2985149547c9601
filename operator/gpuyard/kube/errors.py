"""What can go wrong between gpuyard and an API server."""

import json
from collections.abc import Mapping
from typing import Any, Self


class KubeError(Exception):
    """A failure whose text is fit to show to a user."""


class ConfigError(KubeError):
    """No usable cluster was found in the kubeconfig or the environment."""


class ApiError(KubeError):
    """A request failed. `status` is the HTTP code, or 0 if no reply came: then a write may have happened."""

    def __init__(
        self, status: int, reason: str, message: str, details: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(status, reason, message)
        self.status = status
        self.reason = reason
        self.message = message
        self.details = details or {}

    def __str__(self) -> str:
        return f"{self.message} ({self.status} {self.reason})" if self.status else self.message

    @property
    def transient(self) -> bool:
        """Whether the very same request may succeed later."""
        return self.status in (0, 408, 429) or self.status >= 500

    @classmethod
    def from_status(cls, status: Mapping[str, Any], code: int = 500) -> Self:
        """Read a Kubernetes Status object."""
        reason, message = status.get("reason", ""), status.get("message", "")
        return cls(status.get("code", code), reason, message, status.get("details"))

    @classmethod
    def from_reply(cls, code: int, phrase: str, body: bytes) -> Self:
        """Read an error reply, which is a Status unless a proxy wrote it."""
        try:
            status = json.loads(body)
        except ValueError:
            status = None
        if isinstance(status, dict) and status.get("kind") == "Status":
            return cls.from_status(status, code)
        return cls(code, phrase.replace(" ", ""), body[:500].decode(errors="replace").strip() or phrase)
