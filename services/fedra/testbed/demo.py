"""The demo: a testbed run to its end as local processes, or resumed."""

import hashlib
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from fedra.errors import FedraError, RefusedError, UnavailableError
from fedra.learning.rounds import RoundRecord
from fedra.rpc.operating import Operator
from fedra.testbed.layout import Layout
from fedra.testbed.processes import Processes
from fedra.testbed.provisioning import Testbed, provision
from fedra.testbed.results import digest
from fedra.v1 import operator_pb2 as pb

_START_SECONDS = 600


@dataclass(frozen=True)
class Ending:
    model_file: bytes
    listing: pb.Model
    history: list[RoundRecord]


def prepare(folder: Path, testbed: Testbed, layout: Layout) -> tuple[Path, bool]:
    """The parties' folder, and whether it was there already. Other settings or data get another folder."""
    choices = testbed.model_dump_json(exclude={"data", "label_column", "ignore_columns"})
    name = hashlib.sha256((choices + digest(layout.reference, *layout.sites.values())).encode()).hexdigest()
    parties = folder / f"federation-{name[:12]}"
    if parties.exists():
        return parties, True
    draft = parties.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    provision(draft, testbed, layout, address="127.0.0.1:1")  # each start picks free ports
    return draft.rename(parties), False


def run(parties: Path, testbed: Testbed, on_round: Callable[[RoundRecord], None]) -> Ending:
    history: list[RoundRecord] = []

    def record(one: RoundRecord, _: pb.Run) -> None:
        history.append(one)
        on_round(one)

    with Processes(parties, testbed.names) as processes:
        processes.start()
        operator = processes.operator()
        with closing(operator.link):
            threading.Thread(target=_interrupt_on_death, args=(processes, operator), daemon=True).start()
            quorum = _await_run(processes, operator).quorum

            def on_remark(remark: str) -> None:
                processes.check()
                if _hopeless(remark, operator.sites(), testbed.sites - quorum):
                    raise FedraError(f"the run cannot go on: it is {remark}")

            ended = operator.watch(0, record, on_remark)
            if not ended.model_version:
                raise FedraError(f"the run has {ended.state}: {ended.remark}")
            listing = next(model for model in operator.models() if model.version == ended.model_version)
            return Ending(operator.export(ended.model_version), listing, history)


def _hopeless(remark: str, sites: Sequence[pb.Site], spare: int) -> bool:
    """Whether the run waits for something that an operator would mend, and that time will not."""
    if remark.startswith(("waiting for the disk", "waiting for the defense service")):
        return "is unavailable" not in remark or "internal error" in remark
    return sum(bool(site.sitting_out and site.last_seen) for site in sites) > spare


def _await_run(processes: Processes, operator: Operator) -> pb.Run:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        try:
            return operator.run()
        except (UnavailableError, RefusedError) as error:
            processes.check()
            if time.monotonic() > deadline:
                raise FedraError(
                    f"the run did not start ({error}): see the logs in {processes.folder}"
                ) from error
            time.sleep(0.1)


def _interrupt_on_death(processes: Processes, operator: Operator) -> None:
    """Cut the watch short when a party dies: the run would wait for it for ever."""
    while running := list(processes.running.values()):
        if any(process.poll() is not None for process in running):
            operator.link.close()
        time.sleep(0.3)
