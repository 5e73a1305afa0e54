import json
import logging
import signal

import pytest

from fedra.errors import SettingsError, StoreError
from fedra.rpc.channel import CLIENT_OPTIONS, SERVER_OPTIONS
from fedra.runtime.service import configure_logging
from fedra.testbed.demo import LOG_FILE
from tests.support.commands import fedra
from tests.support.federation import answers, eventually, http_get, metrics
from tests.support.processes import provisioned


def test_each_service_logs_json_answers_probes_ignores_proxies_and_ends_on_sigterm(tmp_path, monkeypatch):
    for variable in ("http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(variable, "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    with provisioned(tmp_path, sites=1, rounds=10**6, defense="none") as processes:
        processes.start()
        addresses = {name: settings["http"] for name, settings in processes.settings.items()}
        eventually(lambda: all(answers(address, "/readyz") for address in addresses.values()), seconds=120)
        eventually(lambda: metrics(addresses["aggregator"])["fedra_round_number",] > 0)
        for name in ("site-1", "extractor-1", "defense", "aggregator"):
            assert answers(addresses[name], "/healthz")
            processes.running[name].send_signal(signal.SIGTERM)
            assert processes.running[name].wait(60) == 0
            events = [json.loads(line) for line in (tmp_path / name / LOG_FILE).read_text().splitlines()]
            assert "stopped" in [event["message"] for event in events]
            assert "PRIVATE KEY" not in str(events)


def test_a_bad_setting_stops_the_start_with_its_name(tmp_path):
    (tmp_path / "fedra.toml").write_text("workers = 0")
    result = fedra("serve", "extractor", "--home", tmp_path)
    assert result.returncode == 2
    assert "workers" in result.stderr


def test_a_stopping_service_is_alive_but_not_ready(federation):
    service = federation.services["defense"]
    service.stopping.set()
    assert [http_get(service.settings.http, path)[0] for path in ("/healthz", "/readyz")] == [200, 503]


def test_two_servers_cannot_share_a_port_or_a_home(federation):
    with pytest.raises(SettingsError, match="setting listen"):
        federation.start_defense()
    with pytest.raises(StoreError, match="another Fedra process"):
        federation.start_aggregator()


def test_servers_tolerate_the_clients_pings():
    interval = dict(CLIENT_OPTIONS)["grpc.keepalive_time_ms"]
    assert dict(SERVER_OPTIONS)["grpc.http2.min_ping_interval_without_data_ms"] < interval < 120_000


@pytest.mark.parametrize("log_format", ["json", "text"])
def test_a_name_cannot_forge_a_log_line(log_format, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    configure_logging(log_format, "warning")
    logging.getLogger("fedra").warning("cannot use %s", "a\nforged \x1b[2J")
    printed = capsys.readouterr().err
    assert printed.count("\n") == 1
    assert "\x1b" not in printed
