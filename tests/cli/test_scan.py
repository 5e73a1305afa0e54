import contextlib
import hashlib
import json
import os
import pty
import subprocess
import sys
from functools import partial

import pytest

from fedra.learning import model_file
from fedra.trust import signing
from fedra.trust.authority import Authority
from fedra.trust.keys import chain_pem
from tests.scanning.specimens import known_file, mailed, trained_model, zipped

FEDRA = [sys.executable, "-m", "fedra"]
CLEAN, HIT = known_file("benign"), known_file("synthetic-amber")


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.fedra"
    model_file.write(path, trained_model())
    return [*FEDRA, "scan", "--model", path]


@pytest.fixture
def scan(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {"clean.txt": CLEAN, "hit": HIT, "text.exe": b"hello", "cut": HIT[:70]}.items():
        (tmp_path / name).write_bytes(content)
    return lambda *arguments, **options: subprocess.run(
        [*command, *arguments], capture_output=True, timeout=60, **options
    )


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def verdicts(result):
    return [(line["path"], line["verdict"]) for line in lines(result)]


def test_a_verdict_says_all_that_is_known(scan):
    result = scan("hit", "text.exe", "cut", "clean.txt", "--json", "--explain")
    hit, text, cut, clean = lines(result)
    assert result.returncode == 1
    assert [line["verdict"] for line in lines(result)] == ["ransomware", "skipped", "error", "benign"]
    assert (hit["sha256"], hit["family"]) == (hashlib.sha256(HIT).hexdigest(), "synthetic-amber")
    assert clean["score"] < hit["threshold"] <= hit["score"] and 0 < hit["confidence"] <= 1
    assert (hit["model_version"], hit["synthetic"], hit["signer"]) == (7, True, "unverified")
    assert hit["explanation"][0]["weight"] > 0 > clean["explanation"][0]["weight"]
    assert text["score"] is cut["score"] is clean["family"] is None
    assert b"synthetic" in result.stderr and b"unverified" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["clean.txt", "text.exe"], 0), (["clean.txt", "gone"], 2), ([], 2), (["hit", "--model", "hit"], 2)],
)
def test_exit_codes(scan, arguments, code):
    result = scan(*arguments)
    assert result.returncode == code
    assert b"Traceback" not in result.stderr


def test_only_hits_keeps_errors_and_counts_everything(scan):
    result = scan(".", "-i")
    assert [line.split(b" (")[0] for line in result.stdout.splitlines()] == [
        b"./cut: error",
        b"./hit: RANSOMWARE",
    ]
    assert b"1 ransomware, 1 benign, 1 skipped, 1 error" in result.stderr


def test_standard_input_may_be_a_message(scan):
    (line,) = lines(scan("-", "--json", input=mailed({"a.zip": zipped({"a.pdf": HIT})})))
    assert (line["path"], line["container"], line["verdict"]) == ("-!a.zip!a.pdf", "-", "ransomware")


@pytest.mark.usefixtures("scan")
def test_a_slow_list_is_answered_as_it_comes_and_a_closed_pipe_ends_quietly(command):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*command, "-f", "-"], bufsize=0, **pipes) as process:
        process.stdin.write(b"clean.txt\n")
        assert process.stdout.readline().startswith(b"clean.txt: benign")
        process.stdout.close()
        process.stdin.write(b"clean.txt\n")
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 2


@pytest.mark.parametrize("options", [[], ["--model", "gone"], ["--no-such-option"]])
def test_a_closed_standard_error_never_says_that_ransomware_was_found(command, options):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed:
        assert subprocess.run([*command, os.devnull, *options], stdout=closed, stderr=closed).returncode == 2


def test_a_name_that_the_locale_cannot_spell_is_escaped(scan, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "a.zip").write_bytes(zipped({"für.exe": HIT}))
    assert scan("a.zip").returncode == 1


def test_odd_files_end_well_and_names_stay_text(scan, tmp_path):
    odd = tmp_path / "odd"
    odd.mkdir()
    os.mkfifo(odd / "fifo")
    for name, target in {"loop": odd, "self": odd / "self", "to-hit": tmp_path / "hit"}.items():
        (odd / name).symlink_to(target)
    (odd / os.fsdecode(b"\xff\x1b[2J\n[red]")).write_bytes(CLEAN)
    assert verdicts(scan("odd", "odd/fifo", "--json")) == [
        ("odd/fifo", "skipped"),
        ("odd/loop", "skipped"),
        ("odd/self", "skipped"),
        ("odd/to-hit", "ransomware"),
        ("odd/\\udcff\x1b[2J\n[red]", "benign"),
        ("odd/fifo", "error"),
    ]
    assert rb"odd/\udcff\x1b[2J\n[red]: benign" in scan("odd").stdout


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads everything")
def test_unreadable_files_and_folders_are_errors(scan, tmp_path):
    (tmp_path / "hit").chmod(0)
    (tmp_path / "locked").mkdir(0)
    result = scan("hit", "locked", "--json")
    (tmp_path / "locked").rmdir()
    assert [line["reason"] for line in lines(result)] == ["cannot be read: Permission denied"] * 2


@pytest.mark.usefixtures("scan")
def test_a_terminal_gets_a_progress_bar_and_json_stays_clean(command):
    terminal, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    result = subprocess.run(
        [*command, "hit", "--json"], stdout=subprocess.PIPE, stderr=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while block := os.read(terminal, 4096):
            shown += block
    os.close(terminal)
    assert verdicts(result) == [("hit", "ransomware")]
    assert b"1 scanned" in shown


def test_records_get_the_verdicts_of_their_files(scan, tmp_path):
    for form in ("jsonl", "csv"):
        table = subprocess.run([*FEDRA, "extract", "clean.txt", "hit", "--format", form], capture_output=True)
        (tmp_path / form).write_bytes(table.stdout)
    without_lists = lines(scan("csv", "--table", "--json"))
    assert ["missing-fields" in row["flags"] for row in without_lists] == [True, True]
    rows, files = lines(scan("jsonl", "--table", "--json")), lines(scan("clean.txt", "hit", "--json"))
    assert [(row["row"], row["verdict"]) for row in rows] == [(1, "benign"), (2, "ransomware")]
    assert [row["score"] for row in rows] == pytest.approx([file["score"] for file in files], rel=1e-4)


def test_trust_accepts_only_the_signer_of_the_model(scan, tmp_path):
    ours, theirs = (
        Authority.create_root(name, "root").create_release_signer() for name in ("ours", "theirs")
    )
    (tmp_path / "ours.pem").write_bytes(chain_pem(ours.certificate))
    for name, signer in {"ours.fedra": ours, "theirs.fedra": theirs}.items():
        (tmp_path / name).write_bytes(model_file.dump(trained_model(), partial(signing.sign, signer)))
    trusting = ("hit", "--json", "--trust", "ours.pem")
    assert lines(scan(*trusting, "--model", "ours.fedra"))[0]["signer"] == "verified"
    for refused in scan(*trusting, "--model", "theirs.fedra"), scan(*trusting):
        assert (refused.returncode, refused.stdout) == (2, b"")
        assert b"sign" in refused.stderr


def test_a_scan_of_files_loads_no_heavy_library(scan):
    log = scan("hit", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.decode()
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert loaded & {"numpy", "torch", "grpc", "pyarrow", "cryptography"} == {"numpy"}
