"""The ledger as one replica of the operator has it: chosen by its settings, attached, and closed."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from gpuyard.hooks import Hooks
from gpuyard.kube import Client
from gpuyard.ledger.backlog import Backlog
from gpuyard.ledger.keeper.client import Keeper
from gpuyard.ledger.keeper.steward import Steward
from gpuyard.ledger.location import LedgerError, default_location, locate
from gpuyard.ledger.recorder import Recorder
from gpuyard.ledger.routes import routes
from gpuyard.ledger.store import Database, Nowhere, Store

_log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class LedgerSettings:
    """As the operator's flags of the same names have them."""

    database_url: str | None = field(repr=False)
    ledger_keeper: bool
    ledger_storage_class: str
    pod_name: str
    observe_only: bool


class Accounts:
    def __init__(
        self,
        kube: Client,
        settings: LedgerSettings,
        cluster: str,
        hooks: Hooks,
        leading: Callable[[], bool],
    ) -> None:
        """`cluster` is the UID of kube-system. Nothing touches the store before the first term."""
        if settings.ledger_keeper and not settings.pod_name:
            raise LedgerError("--ledger-keeper needs --pod-name, since the keeper is modelled on that pod")
        named = locate(settings.database_url) if settings.database_url else None
        keeper = Keeper() if settings.ledger_keeper and not (named and named.path) else None
        try:
            own_file = default_location(cluster)
            fallback: Store = Database(own_file)
        except LedgerError as error:
            own_file, fallback = None, Nowhere(str(error))
        store = Database(named) if named else keeper or fallback
        self.backlog = Backlog(store)
        self._leading = leading
        self._steward = None
        hooks.routes += routes(store)
        if settings.observe_only:
            return
        if keeper:
            self._steward = Steward(
                kube,
                self.backlog,
                keeper,
                leading,
                pod=settings.pod_name,
                storage_class=settings.ledger_storage_class,
                former_file=own_file.path if own_file else None,
            )
            hooks.witnesses.append(self._steward)
        hooks.witnesses.append(Recorder(self.backlog, leading))

    @property
    def failing(self) -> bool:
        return self.backlog.failing or bool(self._steward and self._steward.failing)

    async def close(self) -> None:
        """Call it before the Lease is given up: once a successor has written, the rest would be refused."""
        left = await asyncio.to_thread(self.backlog.close)
        passed = await self._steward.bequeath(left) if left and self._steward and self._leading() else 0
        if passed:
            _log.info("the ledger's backlog is left to the next leader", entries=passed)
        if passed < len(left):
            _log.warning("the ledger's backlog is lost; there will be a gap", entries=len(left) - passed)
