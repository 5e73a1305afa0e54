"""The operator's container: `python -m fedra.testbed.containers.narrator HOME PREFIX`.

It says how the run ended, and then stays. PREFIX is how a user runs a command in it.
"""

import signal
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from fedra.data.schema import PE_FIELDS
from fedra.errors import RefusedError, UnavailableError
from fedra.files import write_atomically
from fedra.learning import model_file
from fedra.rpc.operator_client import OperatorClient, OperatorSettings
from fedra.testbed.containers import step
from fedra.trust.signing import SIGNER_FILE
from fedra.v1.operator_pb2 import Run

SAMPLES_FOLDER = "samples"
_MODEL_FILE = "model.fedra"


def narrate(operator: OperatorClient, settings: OperatorSettings, prefix: str) -> list[str]:
    """Wait for the latest run to end, keep its model in the home, and sum it up."""
    home = settings.home
    run = operator.watch(0, lambda *_: None, lambda _: None)
    if not run.model_version:
        return [f"Run {run.id} has {run.state}: {run.remark}"]
    model = next(model for model in operator.models() if model.version == run.model_version)
    write_atomically(home / _MODEL_FILE, content := operator.export(model.version))
    figures = ", ".join(f"{name} {value:.1%}" for name, value in sorted(model.figures.items()))
    if model.gate.passed:
        fate, trust = "was signed and released", f" --trust {settings.keys / SIGNER_FILE}"
    else:
        fate, trust = f"failed the gate ({'; '.join(model.gate.reasons)})", ""
    scan = f"fedra scan --model {_MODEL_FILE}{trust}"
    if set(model_file.parse(content).model.plan.fields) <= set(PE_FIELDS):
        hint = f"Scan a file: {prefix} {scan} - < FILE"
    else:
        hint = f"Scan a table: {prefix} sh -c 'cat > /tmp/table && {scan} --table /tmp/table' < TABLE"
    return [
        f"Run {run.id} finished after {run.rounds} rounds. Rejected: {_rejections(operator, run)}.",
        f"Model {model.version} {fate}. On the sites' held-out samples: {figures}.",
        *([f"Try it: {prefix} {scan} {SAMPLES_FOLDER}"] if (home / SAMPLES_FOLDER).exists() else []),
        hint,
    ]


def _rejections(operator: OperatorClient, run: Run) -> str:
    verdicts = (verdict for _, record in operator.rounds(run.id) for verdict in record.verdicts)
    counts = Counter(verdict.site for verdict in verdicts if not verdict.accepted)
    return ", ".join(f"{site} in {count} rounds" for site, count in counts.most_common()) or "nobody"


def main(home: str, prefix: str) -> None:
    settings = OperatorSettings.load(Path(home))
    operator, lines = OperatorClient(settings), None
    while not lines:
        time.sleep(0.5)
        with suppress(UnavailableError, RefusedError):  # the aggregator is away, or has no run yet
            lines = narrate(operator, settings, prefix)
    for line in lines:
        step.say(line)
    signal.pause()


if __name__ == "__main__":
    step.run(main)
