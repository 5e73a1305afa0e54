"""Logs on standard error, one line per event."""

import json
import logging
import socket
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest

from fedra.errors import SettingsError
from fedra.runtime.settings import split_address
from fedra.text import printable

_STANDARD_ATTRIBUTES = set(vars(logging.makeLogRecord({}))) | {"message", "taskName"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            event["traceback"] = self.formatException(record.exc_info)
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        return json.dumps(event | extra, default=str)


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        return level + printable(record.getMessage())


def configure_logging(log_format: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("fedra").setLevel(level.upper())


def probe_server(
    address: str, registry: CollectorRegistry, alive: Callable[[], bool], ready: Callable[[], bool]
) -> ThreadingHTTPServer:
    host, port = split_address(address)
    probes = {"/healthz": alive, "/readyz": ready}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._answer(HTTPStatus.OK, generate_latest(registry))
            elif path in probes:
                status = HTTPStatus.OK if probes[path]() else HTTPStatus.SERVICE_UNAVAILABLE
                self._answer(status, f"{status.phrase}\n".encode())
            else:
                self._answer(HTTPStatus.NOT_FOUND, b"Try /metrics, /healthz or /readyz\n")

        def _answer(self, status: HTTPStatus, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """Scrapes and probes would drown the log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET

    try:
        return Server((host.strip("[]"), port), Handler)
    except OSError as error:
        raise SettingsError(f"cannot listen on {address} (setting http): {error.strerror}") from error
