import json
import signal
import subprocess

import psutil
import pytest

from fedra.learning import model_file
from tests.support.commands import FEDRA, fedra
from tests.support.federation import eventually

pytestmark = pytest.mark.faults

DEMO = ["demo", "--sites", "3", "--rounds", "40", "--json", "--dir"]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def interrupt(folder, after, number):
    """Signal a demo once it has printed a line, and wait until none of its processes is left."""
    with subprocess.Popen(
        [*FEDRA, *DEMO, folder], stderr=subprocess.PIPE, text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    ) as demo:  # fmt: skip
        assert any(line.startswith(after) for line in demo.stderr)
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(number)
        assert "Traceback" not in demo.stderr.read()
    assert len(children) >= 8
    assert demo.returncode != 0
    eventually(lambda: all(map(gone, children)))


def test_an_interrupted_demo_leaves_no_process_and_resumes_to_the_same_model(tmp_path):
    interrupt(tmp_path / "interrupted", "Round 2/", signal.SIGKILL)
    interrupt(tmp_path / "interrupted", "Round 12/", signal.SIGINT)
    resumed, whole = fedra(*DEMO, tmp_path / "interrupted"), fedra(*DEMO, tmp_path / "whole")
    assert "Resuming" in resumed.stderr
    assert json.loads(resumed.stdout)["history"] == json.loads(whole.stdout)["history"]
    first, second = (
        model_file.read(tmp_path / name / "model.fedra").digest for name in ("interrupted", "whole")
    )
    assert first == second
