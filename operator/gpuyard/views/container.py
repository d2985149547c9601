"""From the flags of `submit` and `shell` to a pod template of one container."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuyard.api import units
from gpuyard.api.fields import SUBDOMAIN
from gpuyard.intake.lenient import Json

_SHM = "/dev/shm"


@dataclass(frozen=True)
class Container:
    image: str
    command: Sequence[str] = ()
    gpus: int = 1
    cpu: str | None = None
    memory: str | None = None
    env: Sequence[str] = ()
    volumes: Sequence[str] = ()
    secrets: Sequence[str] = ()
    shm: str | None = None
    ports: Sequence[int] = ()
    grace: int | None = None

    def template(self, resource: str) -> Json:
        """Raises ValueError."""
        if not self.image or self.image != "".join(self.image.split()):
            raise ValueError(f"--image {self.image!r} must be the name of an image")
        for flag, amount in (("--cpu", self.cpu), ("--memory", self.memory), ("--shm", self.shm)):
            if amount is not None and not re.fullmatch(units.QUANTITY, amount):
                raise ValueError(f"{flag} {amount!r} {units.QUANTITY_FORM}")
        limits = stated({resource: self.gpus or None, "cpu": self.cpu, "memory": self.memory})
        mounted = list(self._mounted())
        paths = [mount["mountPath"].rstrip("/") for _, mount in mounted]
        if twice := next((path for path in paths if paths.count(path) > 1), None):
            raise ValueError(f"two things are mounted at {twice}")
        container = {
            "name": "main",
            "image": self.image,
            "command": list(self.command),
            "env": [_variable(pair) for pair in self.env],
            "envFrom": [{"secretRef": {"name": _secret(one)[0]}} for one in self.secrets if ":" not in one],
            "ports": [{"containerPort": port} for port in dict.fromkeys(self.ports)],
            "resources": {"limits": limits} if limits else None,
            "volumeMounts": [mount for _, mount in mounted],
        }
        volumes = list({volume["name"]: volume for volume, _ in mounted}.values())
        spec = {
            "containers": [stated(container)],
            "volumes": volumes,
            "terminationGracePeriodSeconds": self.grace,
        }
        return {"spec": stated(spec)}

    def _mounted(self) -> Iterator[tuple[Json, Json]]:
        """Each volume with its mount. A kubelet can't mount one claim as two volumes."""
        claims: dict[str, str] = {}
        for text in self.volumes:
            if not (found := re.fullmatch(f"(?P<claim>{SUBDOMAIN}):(?P<path>/[^:]*)(?P<ro>:ro)?", text)):
                raise ValueError(f"--volume {text!r} must be CLAIM:/path, or CLAIM:/path:ro")
            name = claims.setdefault(found["claim"], f"volume-{len(claims)}")
            mount = {"name": name, "mountPath": found["path"]} | ({"readOnly": True} if found["ro"] else {})
            yield {"name": name, "persistentVolumeClaim": {"claimName": found["claim"]}}, mount
        for number, (secret, path) in enumerate(map(_secret, self.secrets)):
            if path:
                name = f"secret-{number}"
                yield {"name": name, "secret": {"secretName": secret}}, {"name": name, "mountPath": path}
        if self.shm is None or units.millis(
            self.shm
        ):  # A runtime's own 64 MiB is too little for a DataLoader.
            memory = stated({"medium": "Memory", "sizeLimit": self.shm})
            yield {"name": "shm", "emptyDir": memory}, {"name": "shm", "mountPath": _SHM}


def _secret(text: str) -> tuple[str, str | None]:
    if not (found := re.fullmatch(f"(?P<name>{SUBDOMAIN})(:(?P<path>/[^:]*))?", text)):
        raise ValueError(f"--secret {text!r} must be NAME, or NAME:/path")
    return found["name"], found["path"]


def _variable(pair: str) -> Json:
    name, equals, value = pair.partition("=")
    if not name or not equals:
        raise ValueError(f"--env {pair!r} must be NAME=VALUE")
    return {"name": name, "value": value}


def stated(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}
