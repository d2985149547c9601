"""How gpuyard's servers log."""

import logging
import re
import sys

import structlog
from aiohttp.http import HttpProcessingError

_LEFT_BY_KOPF = re.compile(
    r"name='pause-waiter for |<async_generator_athrow .* exception=RuntimeError"
    r"|closing of asynchronous generator <async_generator object (infinite_watch|streaming_block) "
)


def _kopfs_errors(record: logging.LogRecord) -> bool:
    """A request that it repeats is a warning, and an object too deep for it is reported by its watch."""
    if not record.name.startswith("kopf"):
        return True
    if str(record.msg).startswith("Request attempt"):
        record.levelno, record.levelname = logging.WARNING, "WARNING"
    return not (record.exc_info and isinstance(record.exc_info[1], RecursionError))


def _not_kopfs_farewell(record: logging.LogRecord) -> bool:
    """Kopf abandons its nested generators, and a task of theirs, when a term ends.

    The collector, or the exit, may then find them all at once, destroy that task, and close one twice.
    """
    return not (record.name == "asyncio" and _LEFT_BY_KOPF.search(record.getMessage()))


def _not_a_callers_fault(record: logging.LogRecord) -> bool:
    """Anyone could fill the log with malformed requests, and aiohttp quotes them, tokens included."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def log_as_json() -> None:
    """One JSON object a line on standard error, the libraries' warnings included."""
    common: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*common, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processors=[strip, render], foreign_pre_chain=common)
    )
    handler.addFilter(_kopfs_errors)
    handler.addFilter(_not_kopfs_farewell)
    handler.addFilter(_not_a_callers_fault)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
