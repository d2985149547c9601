"""The operator's settings. Each comes from its flag, else from its `GPUYARD_*` variable, else the default."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from gpuyard.api.units import seconds
from gpuyard.engine.model import Settings
from gpuyard.ledger.location import locate

ENV_PREFIX = "GPUYARD_"
_ENGINE = Settings()


def _duration(text: str) -> str:
    seconds(text)
    return text


def parse_address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and host and port.isdecimal() and int(port) < 65536):
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:8080, or 0.0.0.0:8080 for every interface")
    return host.strip("[]"), int(port)


def _listen(text: str) -> str:
    parse_address(text)
    return text


def _database_url(text: str) -> str:
    locate(text)
    return text


def _prometheus_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
        raise ValueError("must be the base URL of Prometheus, such as http://prometheus.monitoring:9090")
    return text.rstrip("/")


Duration = Annotated[str, AfterValidator(_duration)]


class OperatorSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True)

    kubeconfig: Path | None = Field(None, description="Otherwise found as kubectl does, or in-cluster.")
    context: str | None = Field(None, description="The kubeconfig's context to use.")
    listen: Annotated[str, AfterValidator(_listen)] = Field(
        "127.0.0.1:8080",
        description="HOST:PORT for the dashboard, /metrics, /healthz and /readyz. Port 0 takes a free one.",
    )
    database_url: Annotated[str, AfterValidator(_database_url)] | None = Field(
        None,
        repr=False,
        description="The ledger, as postgresql://... or sqlite:///PATH. By default in ~/.local/state.",
    )
    ledger_keeper: bool = Field(
        False, description="In the install: without a database, run a pod that keeps the ledger on a volume."
    )
    ledger_storage_class: str = Field("", description="Of that volume, if not the cluster's default.")
    prometheus_url: Annotated[str, AfterValidator(_prometheus_url)] | None = Field(
        None, repr=False, description="A Prometheus that has dcgm-exporter's metrics, to find idle GPUs."
    )
    portability: float = Field(
        _ENGINE.portability,
        ge=0,
        le=1,
        description="What a moved or started job is worth in a reshuffle, against 1 for one that stays.",
    )
    reshuffle_weight: Literal["gpus", "jobs"] = Field(
        _ENGINE.weight, description="Whether a reshuffle counts gpus or jobs."
    )
    node_lost_timeout: Duration = Field(
        f"{_ENGINE.node_lost_timeout / 60:g}m",
        description="How long a node may be unreachable before its gangs restart elsewhere.",
    )
    stuck_margin: Duration = Field(
        f"{_ENGINE.stuck_margin:g}s",
        description="How long after its grace period a victim that won't exit is planned around.",
    )
    max_borrower_grace: Duration = Field(
        f"{_ENGINE.max_borrower_grace / 60:g}m",
        description="The longest grace period of a borrower that gives way.",
    )
    unschedulable_timeout: Duration = Field(
        f"{_ENGINE.unschedulable_timeout:g}s",
        description="How long kube-scheduler may refuse a pod before its gang is placed again.",
    )
    observe_only: bool = Field(False, description="Account and explain, but start and stop nothing.")
    pod_name: str = Field("", description="Its own pod, through which commands reach the leader.")
    pod_ip: str = Field("", description="Its own pod's address, at which a standby reaches the leader.")

    @property
    def address(self) -> tuple[str, int]:
        return parse_address(self.listen)

    def engine(self) -> Settings:
        return Settings(
            portability=self.portability,
            weight=self.reshuffle_weight,
            observe_only=self.observe_only,
            node_lost_timeout=seconds(self.node_lost_timeout),
            stuck_margin=seconds(self.stuck_margin),
            max_borrower_grace=seconds(self.max_borrower_grace),
            unschedulable_timeout=seconds(self.unschedulable_timeout),
        )
