import json
from dataclasses import replace

import numpy as np
import pytest

from fedra.defense.fedavg import FedAvg
from fedra.errors import SettingsError
from fedra.learning.rounds import Decision, Verdict
from fedra.testbed.attacks.attack import Attack
from fedra.testbed.results import digest, sites_alone
from fedra.testbed.trial import Trial
from tests.defense.federation import layout, run, samples


class Broken(Attack):
    def poison(self, view):
        return [view.model.weights * np.nan, view.model.weights[:-1]]


class NoOne(FedAvg):
    def inspect(self, inspection):
        return Decision([Verdict(update.site, False, 0, reasons=("no",)) for update in inspection.updates])


def test_unusable_weights_are_refused_each_by_itself():
    result = run("none", f"{__name__}:Broken")
    assert (result["attackers_rejected"], result["honest_rejected"]) == (1, 0)
    assert result["confusion"] == run("oracle", "hide")["confusion"]
    first, second = (verdict["reasons"][0] for verdict in result["history"][0]["verdicts"][:2])
    assert "NaN" in first
    assert "shape" in second


def test_a_plugged_in_defence_that_rejects_everyone_leaves_the_model_untrained():
    result = run(f"{__name__}:NoOne")
    assert result["honest_rejected"] == 1
    assert result["confusion"] == run(f"{__name__}:NoOne", rounds=1)["confusion"]
    assert result["confusion"] != run("none", rounds=1)["confusion"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nowhere:Rule", "No module"), ("json:Missing", "Missing"), ("json:JSONDecoder", "lacks")],
)
def test_a_bad_plug_in_is_explained(name, cause):
    with pytest.raises(SettingsError, match=cause):
        run(name)


def test_a_run_repeats_exactly_and_its_summary_is_json():
    first, second = (json.dumps(run("default", "alie", rounds=2), allow_nan=False) for _ in range(2))
    assert first == second
    summary = json.loads(first)
    counts = np.array(summary["confusion"]["counts"])
    assert summary["accuracy"] == counts.trace() / 400
    assert summary["bdr"] == counts[0, 0] / counts[0].sum()
    assert [len(record["verdicts"]) for record in summary["history"]] == [5, 5]


def test_a_site_alone_knows_only_its_own_samples():
    rows = samples(100, 1)
    sites = {"both": rows, "clean": rows.take(rows.labels == "benign"), "empty": samples(0, 1)}
    results = {
        site: vars(one) for site, one in sites_alone(Trial(rounds=3), replace(layout(), sites=sites)).items()
    }
    assert results["both"]["rdr"] > 0.9
    assert results["clean"]["rdr"] < 0.1
    assert results["empty"]["rdr"] is None


def test_the_digest_follows_values_and_labels():
    rows = samples(8, 0)
    variants = [rows, replace(rows, values=rows.values + 1), replace(rows, labels=rows.labels[::-1])]
    assert len({digest(variant) for variant in [*variants, samples(8, 0)]}) == 3
