"""Logs: quiet by default, and on request a line of JSON for each request."""

import json
import logging
from datetime import UTC, datetime


def logging_config(as_json: bool) -> dict[str, object]:
    """Returns Serve's logging settings."""
    if as_json:
        return {"log_level": "INFO", "enable_access_log": True, "encoding": "JSON"}
    return {"log_level": "WARNING", "enable_access_log": False}


def print_as_json() -> None:
    """Makes a replica's stderr JSON. Serve's `encoding` reaches only its log files."""
    for handler in logging.getLogger("ray.serve").handlers:
        if type(handler) is logging.StreamHandler:
            handler.setFormatter(_JsonFormatter())


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "message": super().format(record),
        }
        known = ("request_id", "route")
        return json.dumps(
            line | {name: vars(record)[name] for name in known if name in vars(record)}
        )
