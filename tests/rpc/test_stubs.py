import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def stubs(folder):
    return {path.name: path.read_text() for path in (folder / "fedra" / "v1").glob("*_pb2*.py*")}


def test_the_committed_stubs_are_those_of_the_protos(tmp_path):
    subprocess.run(
        ["make", "stubs", f"OUT={tmp_path}", f"BIN={Path(sys.executable).parent}"], cwd=ROOT, check=True
    )
    assert stubs(tmp_path) == stubs(ROOT / "services"), "run `make stubs`"
