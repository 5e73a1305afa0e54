"""What every service has: logs, an HTTP port for probes and metrics, background work, and an orderly end."""

import json
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from pkgutil import resolve_name
from typing import NoReturn, Self

from prometheus_client import (
    CONTENT_TYPE_PLAIN_0_0_4,
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from fedra.errors import FedraError, SettingsError
from fedra.runtime.retry import StoppedError, retry
from fedra.runtime.settings import ServiceSettings, split_address
from fedra.text import printable

_STANDARD_ATTRIBUTES = set(vars(logging.makeLogRecord({}))) | {"message", "taskName"}

log = logging.getLogger(__name__)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Service:
    """A running service. A subclass sets itself up in `start`, and puts what needs closing on `resources`."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.registry = CollectorRegistry()
        self.resources = ExitStack()
        self.stopping = threading.Event()
        self.http_port = 0
        self._started = False
        self._crashed = False
        ProcessCollector(registry=self.registry)

    def start(self) -> None:
        raise NotImplementedError

    def ready(self) -> bool:
        return self._started and not self.stopping.is_set()

    def __enter__(self) -> Self:
        try:
            probes = probe_server(self.settings.http, self.registry, lambda: not self._crashed, self.ready)
            self.http_port = probes.server_port
            self.resources.callback(probes.server_close)
            self.resources.callback(probes.shutdown)
            threading.Thread(target=probes.serve_forever, args=(0.1,), daemon=True).start()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        self._started = True
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        self.resources.close()

    def run(self) -> NoReturn:
        """Be this process: serve until SIGTERM or Ctrl-C, then go unready, drain, flush and exit."""
        configure_logging(self.settings.log_format, self.settings.log_level)
        _raise_mmap_threshold()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self.stopping.set())
        with self:
            log.info("serving on %s, metrics on %s", self.settings.listen, self.settings.http)
            while not self.stopping.is_set():  # waiting on the event could deadlock with the handler
                time.sleep(0.1)
        log.info("stopped")
        # An ordinary exit would abort if a background thread is still inside torch.
        os._exit(2 if self._crashed else 0)

    def spawn(self, work: Callable[[], object]) -> threading.Thread:
        """Run `work` in the background. If it crashes the service ends, rather than limp on."""

        def supervised() -> None:
            try:
                work()
            except Exception:
                if not self.stopping.is_set():
                    log.exception("a background task crashed")
                    self._crashed = True
                    self.stopping.set()

        thread = threading.Thread(target=supervised, daemon=True)
        thread.start()
        return thread

    def retry_until_stopped(self, work: Callable[[], object], longest_pause: float = 5) -> bool:
        """Try `work` until it succeeds, and log each new failure. False if the service stops first."""
        last_message = None

        def report(error: BaseException) -> None:
            nonlocal last_message
            if str(error) != last_message and not self.stopping.is_set():
                log.warning("%s; trying again", error)
            last_message = str(error)

        if self.stopping.is_set():
            return False
        with suppress(StoppedError):
            errors = FedraError, OSError
            retry(work, errors=errors, longest_pause=longest_pause, on_error=report, stopping=self.stopping)
            return True
        return False

    def repeat(self, seconds: float, work: Callable[[], object]) -> None:
        """In the background, do `work` now and again this long after each success."""

        def loop() -> None:
            while self.retry_until_stopped(work):
                self.stopping.wait(seconds)

        self.spawn(loop)


def load_service(kind: str, home: Path, **parts: object) -> Service:
    """The aggregator, site, extractor or defense, with its settings read and checked."""
    prefix = f"fedra.{kind}.service:{kind.title()}"
    settings = resolve_name(f"{prefix}Settings").load(home)
    service: Service = resolve_name(f"{prefix}Service")(settings, **parts)
    return service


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
    """Log to standard error, one line per event."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("fedra").setLevel(level.upper())


def probe_server(
    address: str, registry: CollectorRegistry, alive: Callable[[], bool], ready: Callable[[], bool]
) -> ThreadingHTTPServer:
    """Serves /metrics, /healthz and /readyz over HTTP: Kubernetes' gRPC probe cannot speak mutual TLS."""
    host, port = split_address(address)
    probes = {"/healthz": alive, "/readyz": ready}

    class Handler(BaseHTTPRequestHandler):
        """Answers one probe or scrape."""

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
        """Listens on IPv4 or IPv6, as the address asks."""

        address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET

    try:
        return Server((host.strip("[]"), port), Handler)
    except OSError as error:
        raise SettingsError(f"cannot listen on {address} (setting http): {error.strerror}") from error


def _raise_mmap_threshold() -> None:
    """Make glibc reuse the buffers of messages. Mapping each anew adds half to the time of a scan call.

    The threshold rises to the largest block that was ever freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(8 << 20)
