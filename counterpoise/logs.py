"""The package's log, and its form for machines: one JSON object a line, on stderr."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

log = logging.getLogger("counterpoise")
# Without the gcp extra, importing Beam warns about BigQuery clients that no local run needs.
logging.root.addFilter(lambda record: not str(record.msg).startswith("apitools not found"))


class _JsonLines(logging.Handler):
    """The keys are those that Cloud Logging reads. `extra={"data": {...}}` adds more."""

    def emit(self, record: logging.LogRecord) -> None:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "severity": record.levelname,
            "logger": record.name,
            "message": logging.Formatter().format(record),
        }
        sys.stderr.write(json.dumps(entry | getattr(record, "data", {})) + "\n")


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Send progress to this handler, and not on to the root logger's."""
    before = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()
        log.setLevel(before[0])
        log.propagate = before[1]


@contextmanager
def formatted(log_format: str) -> Iterator[None]:
    """For `json`, libraries' warnings take that form too. For `text`, logging is left as it is."""
    if log_format != "json" or any(isinstance(handler, _JsonLines) for handler in log.handlers):
        yield
        return
    logging.root.addHandler(handler := _JsonLines())
    logging.captureWarnings(True)
    try:
        with logging_to(handler):
            yield
    finally:
        logging.captureWarnings(False)
        logging.root.removeHandler(handler)
