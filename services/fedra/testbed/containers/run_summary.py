"""The operator's container: `python -m fedra.testbed.containers.run_summary HOME PREFIX`.

It says how the run ended, and then stays. PREFIX is how a user runs a command in it.
"""

import signal
from functools import partial
from pathlib import Path

from fedra.errors import RefusedError, UnavailableError
from fedra.files import write_atomically
from fedra.learning import model_file
from fedra.reporting.results import site_histories
from fedra.rpc.operator_client import OperatorClient, OperatorSettings
from fedra.runtime.retry import retry
from fedra.testbed.entrypoint import container_main, say
from fedra.trust.signing import SIGNER_FILE
from fedra.v1.operator_pb2 import Run

SAMPLES_FOLDER = "samples"
_MODEL_FILE = "model.fedra"


def summarise(operator: OperatorClient, settings: OperatorSettings, prefix: str) -> list[str]:
    """Wait for the latest run to end, keep its model in the home, and sum it up."""
    home = settings.home
    run = operator.watch(0)
    if not run.model_version:
        return [f"Run {run.id} has {run.state}: {run.remark}"]
    model = operator.model(run.model_version)
    content = operator.export(model.version)
    write_atomically(home / _MODEL_FILE, content)
    figures = ", ".join(f"{name} {value:.1%}" for name, value in sorted(model.figures.items()))
    if model.gate.passed:
        fate, trust = "was signed and released", f" --trust {settings.keys / SIGNER_FILE}"
    else:
        fate, trust = f"failed the gate ({'; '.join(model.gate.reasons)})", ""
    scan = f"fedra scan --model {_MODEL_FILE}{trust}"
    if model_file.parse(content).model.plan.judges_files:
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
    sites = [one for one in site_histories(operator.history(run.id)) if one.rejected]
    return ", ".join(f"{one.site} in {len(one.rejected)} rounds" for one in sites) or "nobody"


def main(home: str, prefix: str) -> None:
    settings = OperatorSettings.load(Path(home))
    summary = partial(summarise, OperatorClient(settings), settings, prefix)
    # The aggregator may be away, or have no run yet.
    for line in retry(summary, errors=(UnavailableError, RefusedError), longest_pause=0.5):
        say(line)
    signal.pause()


if __name__ == "__main__":
    container_main(main)
