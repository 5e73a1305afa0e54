"""A process knows each baseline that it has parsed, so delivery shows only between separate processes."""

from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest

from fedra.data.labels import SYNTHETIC_PREFIX, Classes
from fedra.defense import reference
from fedra.errors import DataError, FedraError, LimitError, RefusedError
from fedra.learning import baseline, model_file
from fedra.rpc.baselines import obtain_baseline
from fedra.runtime.retry import retry
from fedra.site import membership
from fedra.site.store.opening import open_store
from fedra.testbed import synthetic
from fedra.testbed.demo import Processes
from fedra.testbed.provisioning import provision
from fedra.testbed.trial import Trial
from tests.defense.federation import PLAN
from tests.support.commands import fedra_json
from tests.support.federation import eventually


def run_of(operator):
    with suppress(FedraError):
        return operator.run()


def test_an_own_baseline_reaches_every_party_also_after_a_restart(tmp_path):
    own = baseline.build(synthetic.samples(7, 0, 5), ["ours"] * 5, extending=baseline.shipped())
    (tmp_path / "ours").write_bytes(own.content)
    trial = Trial(sites=2, rounds=12, partition="dirichlet:100", baseline=str(tmp_path / "ours"))
    folder = tmp_path / "parties"
    provision(folder, trial, trial.layout(print), "127.0.0.1:1")
    (tmp_path / "ours").unlink()

    with Processes(folder, trial.names) as processes, closing(processes.operator()) as operator:

        def await_run(condition):
            def reached():
                processes.check()
                run = run_of(operator)
                return run and condition(run) and run

            return eventually(reached, 120)

        parties = ("defense", "aggregator", *trial.names)
        processes.start(*parties)
        await_run(lambda run: run.committed_rounds)
        for name in parties:
            processes.kill(name)

        processes.settings["defense"]["baseline"] = "none"
        processes.start("defense", "aggregator")
        assert await_run(
            lambda run: f"{own.digest[:12]}, which the defense service no longer has" in run.remark
        ).stuck

        processes.kill("defense")
        del processes.settings["defense"]["baseline"]
        processes.start("defense", "site-1", "site-2")
        version = await_run(lambda run: run.state != "running").model_version
        assert model_file.parse(operator.export(version)).model.plan.baseline == own.digest
        sent = fedra_json("sent", "--home", folder / "site-1", lines=True)
        assert [one["call"] for one in sent].count("FetchBaseline") == 2


def test_content_with_another_digest_is_refused():
    class Source:
        def fetch_baseline(self, digest, max_bytes):
            return baseline.shipped().content

    with pytest.raises(DataError, match="is not 000000000000"):
        obtain_baseline(PLAN.model_copy(update={"baseline": "0" * 64}), Source())


def test_the_aggregator_hands_out_only_the_running_runs_baseline_and_a_site_caps_its_size(federation):
    site, shipped = federation.join("a"), baseline.shipped()
    with open_store(site) as store, closing(membership.connect(site, store)) as aggregator:
        with pytest.raises(RefusedError, match="no running run"):
            aggregator.fetch_baseline(shipped.digest, baseline.MAX_BYTES)
        federation.start_run()
        assert aggregator.fetch_baseline(shipped.digest, baseline.MAX_BYTES) == shipped.content
        with pytest.raises(RefusedError, match="no running run"):
            aggregator.fetch_baseline("0" * 64, baseline.MAX_BYTES)
        with pytest.raises(LimitError):
            aggregator.fetch_baseline(shipped.digest, 1000)


def test_a_reference_set_without_benign_samples_needs_a_run_with_a_baseline(bare_federation):
    federation = bare_federation
    rows = synthetic.samples(0, per_family=12, benign=0)
    rows = replace(rows, labels=np.char.replace(rows.labels, SYNTHETIC_PREFIX, ""))
    reference.save(federation.folder / "defense" / reference.REFERENCE_FILE, rows)
    federation.start_defense(testbed=False, baseline="none")
    federation.start_aggregator()
    classes = Classes.of(rows.labels.tolist(), needs_benign=False)
    with pytest.raises(RefusedError, match="a run without the clean baseline needs 20"):
        federation.start_run(classes=classes)

    federation.stop("defense")
    federation.start_defense(testbed=False)
    with pytest.raises(RefusedError, match="a run without the clean baseline needs 20"):
        retry(lambda: federation.start_run(classes=classes, recipe="dra"), attempts=30)
    federation.start_run()
    assert federation.operator.run().state == "running"


def test_a_missing_baseline_stops_the_defense_service_at_its_start(bare_federation):
    with pytest.raises(DataError, match=r"cannot read the baseline .*/defense/ours\.baseline"):
        bare_federation.start_defense(baseline="ours.baseline")
