"""Logs on standard error: one line for each entry, as text or JSON."""

import json
import sys

import structlog
from structlog.typing import EventDict, Processor

from poollet.options import LogOptions


def configure_logs(options: LogOptions) -> None:
    render: Processor = (
        structlog.processors.JSONRenderer() if options.log_format == "json" else _text
    )
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,  # shows no local variables, which hold secrets
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(options.log_level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )


def printable(text: str) -> str:
    """A tenant's text can't start a line, or steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _text(_: object, __: str, entry: EventDict) -> str:
    head = f"{entry.pop('timestamp')[:23]}Z {entry.pop('level'):7} {entry.pop('event')}"
    traceback = entry.pop("exception", "")
    pairs = (f"{k}={json.dumps(str(v)) if ' ' in str(v) else v}" for k, v in entry.items())
    lines = [" ".join([head, *pairs]), *(f"    {line}" for line in traceback.splitlines())]
    return "\n".join(map(printable, lines))
