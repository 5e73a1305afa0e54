"""Rules that several parts of Fedra need hold alike in all of them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import pyzipper

from fedra.learning import model_file
from fedra.testbed import synthetic
from tests.support.commands import fedra, fedra_json
from tests.support.federation import eventually
from tests.support.puppet import Puppet
from tests.support.sites import lone_site, program, put


def write_table(path, samples, labels=None):
    with path.open("w", newline="") as file:
        rows = zip(samples.values.tolist(), samples.labels if labels is None else labels, strict=True)
        csv.writer(file).writerows([[*samples.fields, "label"], *([*row, label] for row, label in rows)])
    return str(path)


def aliased(seed):
    """Samples whose benign rows are all labelled `ours`."""
    samples = synthetic.samples(seed, per_family=8, benign=80)
    return samples, np.where(samples.labels == "benign", "ours", samples.labels)


CLASSES = {"families": synthetic.FAMILIES, "aliases": {"ours": "benign"}}


def last_update(site):
    sent = fedra_json("sent", "--home", site.settings.home, lines=True)
    return [entry for entry in sent if entry["call"] == "PushUpdate"][-1]


def test_an_alias_of_benign_stays_benign_when_families_are_withheld(federation, tmp_path):
    site = federation.start_site(
        "a", data=[write_table(tmp_path / "a.csv", *aliased(1))], withhold_families=True
    )
    federation.train(rounds=1, quorum=1, classes=CLASSES)
    assert sum(last_update(site)["report"]["clean"]) > 0


def test_an_alias_of_benign_counts_in_the_check_for_false_alarms(federation, tmp_path, caplog):
    # The model flags these, and the site calls them clean.
    samples = synthetic.samples(2, per_family=8, benign=0)
    table = write_table(tmp_path / "b.csv", samples, ["ours"] * len(samples))
    federation.start_site("a", seed=1)
    judge = federation.start_site("b", data=[table], scan_only=True, max_false_alarms=0.05)
    version = federation.train(rounds=8, quorum=1, classes=CLASSES).model_version
    fedra_json("models", "approve", version, "--home", federation.folder / "operator")
    eventually(lambda: "declined model 1" in caplog.text or (judge.settings.home / "model.fedra").exists())
    assert not (judge.settings.home / "model.fedra").exists()


def test_fields_in_another_spelling_give_a_model_that_scans_files(federation, tmp_path):
    federation.start_site("a", seed=1)
    federation.train(rounds=1, quorum=1, fields=["sizeofcode", "major_linker_version", "MACHINE"])
    model = put(tmp_path / "model.fedra", federation.operator.export(1))
    plan = model_file.read(model).model.plan
    assert (plan.fields, plan.encoder.kind) == (("SizeOfCode", "MajorLinkerVersion", "Machine"), "records")
    assert fedra_json("scan", put(tmp_path / "a.exe", program(1)), "--model", model)["score"] > 0


def test_a_table_that_lacks_some_of_the_runs_fields_trains(federation, tmp_path):
    samples = synthetic.samples(3, per_family=20, benign=0)
    table = write_table(tmp_path / "headers.csv", samples.select(samples.fields[:62]))
    synthetic.write_folder(tmp_path / "files", 4, per_family=0, benign=60)
    site = federation.start_site("a", data=[table, str(tmp_path / "files")])
    federation.train(rounds=1, quorum=1)
    update = last_update(site)
    assert update["samples"] + sum(update["report"]["clean"]) + sum(update["report"]["ransomware"]) == 240


def test_every_command_takes_the_same_samples_from_a_folder(tmp_path):
    data = tmp_path / "data"
    for number in range(25):
        put(data / "benign" / f"{number}.exe", program(number))
    for name in ("download.exe.part", ".hidden.exe"):
        put(data / "benign" / name, program(100 + len(name)))
    (data / "akira").mkdir()
    with pyzipper.AESZipFile(data / "akira" / "all.zip", "w", encryption=pyzipper.WZ_AES) as collection:
        collection.setpassword(b"infected")
        for number in range(200, 222):
            collection.writestr(f"{number}.exe", program(number))
    put(tmp_path / "more" / "one.exe", program(300))
    put(data / "akira" / "parsed.jsonl", fedra("extract", tmp_path / "more").stdout)
    expected = {"akira": 23, "benign": 25}

    assert fedra_json("import", data, "--home", lone_site(tmp_path / "site").home)["new"] == expected
    assert fedra_json("reference", "build", data, "--out", tmp_path / "reference")["samples"] == expected
    model = tmp_path / "model.fedra"
    assert fedra_json("simulate", data, "--test", data, "--rounds", 1, "--save", model)["test_samples"] == 48
    assert fedra_json("evaluate", data, "--model", model)["samples"] == 48


def test_a_file_under_two_labels_is_held_back_everywhere(tmp_path):
    for label, numbers in (("benign", range(25)), ("akira", range(22, 50))):
        for number in numbers:
            put(tmp_path / "data" / label / f"{number}.exe", program(number))
    expected = {"akira": 25, "benign": 22}
    home = lone_site(tmp_path / "site").home
    fedra("import", tmp_path / "data", "--home", home)
    assert fedra_json("samples", "list", "--home", home)["files"] == expected
    built = fedra_json("reference", "build", tmp_path / "data", "--out", tmp_path / "reference")
    assert built["samples"] == expected


def test_keys_of_records_match_as_columns_do(tmp_path):
    record = json.loads(fedra("extract", put(tmp_path / "a.exe", program(1))).stdout)
    respelt = {key.upper(): value for key, value in record.items()} | {"Family": "benign"}
    records, home = put(tmp_path / "a.jsonl", json.dumps(respelt)), lone_site(tmp_path / "site").home
    assert fedra_json("import", f"akira={records}", "--home", home)["new"] == {"benign": 1}
    put(records, json.dumps(respelt | {"family": "akira"}))
    assert "two spellings" in fedra("import", records, "--home", home).stderr


def test_a_settings_file_is_read_in_any_letter_case_and_keeps_its_comments(federation, tmp_path):
    settings = put(tmp_path / "a" / "fedra.TOML", "# ours\nlimits.min_samples = 0\n")
    invitation = put(tmp_path / "invitation", federation.invite("a").encode())
    assert "limits.min_samples" in fedra("join", invitation, "--home", tmp_path / "a").stderr
    settings.write_text("# ours\nlimits.min_samples = 50\n")
    fedra_json("join", invitation, "--home", tmp_path / "a", "--scan-only")
    assert settings.read_text() == "# ours\nlimits.min_samples = 50\nscan_only = true\n"


PLUG_INS = """
from fedra.testbed.attacks.attack import Attack
from fedra.defense.rule import NoWarmUp
from fedra.learning.rounds import Decision, Verdict
import numpy as np

class InNumpy(NoWarmUp):
    def inspect(self, inspection):
        scores = {"known": np.float32(2), "unknown": np.nan}
        return Decision([Verdict(one.site, np.True_, np.float32(0.25), scores) for one in inspection.updates])

class Forgetful(NoWarmUp):
    def inspect(self, inspection):
        return Decision([])

class Wide(Attack):
    def poison(self, view):
        return [view.model.weights.astype(float) for _ in view.sites]

class Huge(Attack):
    def poison(self, view):
        return [view.model.weights * 0 + 1e35 for _ in view.sites]
"""


@pytest.mark.parametrize(("attack", "rejected"), [("Wide", 0), ("Huge", 1)])
def test_simulation_admits_what_the_aggregator_would(tmp_path, attack, rejected):
    put(tmp_path / "mine.py", PLUG_INS)
    table = write_table(tmp_path / "table.csv", synthetic.samples(0, per_family=10, benign=100))
    options = "--attack", f"mine:{attack}", "--defense", "none", "--rounds", 1, "--json"
    assert (
        json.loads(fedra("simulate", table, *options, cwd=tmp_path).stdout)["attackers_rejected"] == rejected
    )


def test_a_plugged_in_defences_verdicts_are_made_plain_or_refused(tmp_path):
    put(tmp_path / "mine.py", PLUG_INS)
    table = write_table(tmp_path / "table.csv", synthetic.samples(0, per_family=10, benign=100))
    simulate = "simulate", table, "--rounds", 1, "--json", "--defense"
    results = put(tmp_path / "results.json", fedra(*simulate, "mine:InNumpy", cwd=tmp_path).stdout)
    assert json.loads(results.read_text())["history"][0]["verdicts"][0]["scores"] == {"known": 2}
    fedra_json("report", results, "--out", tmp_path / "report.html")
    assert "one verdict for each update" in fedra(*simulate, "mine:Forgetful", cwd=tmp_path).stderr


def test_simulation_picks_the_sites_that_the_aggregator_picks(federation, tmp_path):
    table = write_table(tmp_path / "table.csv", synthetic.samples(0, per_family=10, benign=100))
    simulated = fedra_json(
        "simulate", table, "--sites", 3, "--sites-per-round", 2, "--rounds", 4, "--seed", 7
    )
    sites = {name: Puppet(federation, name).appear() for name in ("site-1", "site-2", "site-3")}
    federation.start_run(rounds=4, sites_per_round=2, quorum=2, seed=7)
    picked = [[verdict["site"] for verdict in record["verdicts"]] for record in simulated["history"]]
    assert len(set(map(tuple, picked))) > 1
    for names in picked:
        for name in names:
            sites[name].answer()
    eventually(lambda: len(federation.history()) == 4)
    assert [[verdict.site for verdict in record.verdicts] for record in federation.history()] == picked
    assert "cannot have 9 of 4 sites" in fedra("simulate", table, "--sites-per-round", 9).stderr


def simulated_and_real(tmp_path, table, *options):
    simulated = fedra_json("simulate", table, *options, "--save", tmp_path / "simulated.fedra")
    real = fedra_json("demo", "--data", table, *options, "--dir", tmp_path / "demo")
    assert simulated["history"] == real["history"]
    return [model_file.read(path).model for path in (tmp_path / "simulated.fedra", Path(real["model"]))]


@pytest.mark.parametrize(
    "options",
    [
        ("--sites", 3, "--attack", "none", "--seed", 5),
        ("--sites", 2, "--recipe", "dra", "--defense", "median"),
    ],
)
def test_simulate_and_real_services_end_with_the_same_weights(tmp_path, options):
    table = write_table(tmp_path / "table.csv", synthetic.samples(0, per_family=30, benign=300))
    simulated, real = simulated_and_real(tmp_path, table, "--rounds", 4, *options)
    assert np.array_equal(simulated.weights, real.weights)
    assert (simulated.plan, simulated.threshold) == (real.plan, real.threshold)


def test_a_large_site_holds_out_what_simulation_does(tmp_path):
    """Rare families make the split depend on seeing all of a site's rows at once."""
    random = np.random.default_rng(0)
    labels = random.permutation(["benign"] * 28_000 + [f"family-{number % 40}" for number in range(400)])
    rows = "".join(
        f"{a:.6f},{b:.6f},{label}\n"
        for (a, b), label in zip(random.random((len(labels), 2)), labels, strict=True)
    )
    table = put(tmp_path / "table.csv", "a,b,label\n" + rows)
    simulated, real = simulated_and_real(tmp_path, table, "--sites", 1, "--rounds", 1, "--defense", "none")
    assert np.array_equal(simulated.weights, real.weights)
