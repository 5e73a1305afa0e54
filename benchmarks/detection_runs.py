"""One trial of the detection benchmark: a federation and a forest, trained and tested on the same rows."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from benchmarks import detection_data as tables
from benchmarks import detection_evasion as evasion
from fedra.data.labels import BENIGN
from fedra.data.samples import Samples
from fedra.data.schema import DLL_FLAG, FUNCTIONS, KIND_FIELD, is_pe
from fedra.learning.batches import is_installer
from fedra.learning.recipes import first_model
from fedra.testbed.layout import split_dataset
from fedra.testbed.simulation import simulate
from fedra.testbed.trial import Trial

SITES = 4


def federation(training, seed, baseline, partition="iid", **options):
    """The model of `fedra simulate --test`, with its defaults, and the rows of all its sites."""
    trial = Trial(sites=SITES, seed=seed, **options)
    layout = split_dataset(training, SITES, partition, seed, training.take(np.arange(0)))
    first = first_model(trial.run_settings(layout), layout.reference, None, baseline)
    return simulate(first, layout, trial).model, Samples.join(list(layout.sites.values()))


def forest(model, training, test, seed):
    """Scores and likeliest families from 100 trees, which get what the model's encoder reads."""

    def inputs(samples):
        values = samples.padded(model.plan.fields).values
        if not model.plan.judges_files:
            return values
        encoder = model.plan.encoder
        numbers = values[:, encoder.layout.columns]
        if KIND_FIELD in encoder.layout.numbers:
            word = numbers[:, encoder.layout.numbers.index(KIND_FIELD)]
            word -= np.nan_to_num(word).astype(int) & DLL_FLAG
        names = encoder.uncentred(values, samples.listings)
        return np.hstack([numbers, *(names[:, place] for place in places)])

    places = []
    if model.plan.judges_files:  # a list's block that only the baseline fills would tell a row's source
        ransomware = training.take(~training.benign).padded(model.plan.fields)
        filled = model.plan.encoder.uncentred(ransomware.values, ransomware.listings).any(axis=0)
        places = [place for place in model.plan.encoder.layout.names.values() if filled[place].any()]

    trees = RandomForestClassifier(random_state=seed).fit(inputs(training), training.labels)
    votes, is_family = trees.predict_proba(inputs(test)), trees.classes_ != BENIGN
    return votes[:, is_family].sum(axis=1), trees.classes_[is_family][votes[:, is_family].argmax(axis=1)]


def division(data, name, fold):
    """A trial's training rows and test rows."""
    if name == "mlran":
        return tables.mlran(data, "train"), tables.mlran(data, "test")
    samples = tables.table(data, {"later": "imports", "new": "headers", "skewed": "headers"}.get(name, name))
    is_test = tables.fold_of_rows(samples) == fold
    if name == "later":
        is_early = tables.seen_by(data, samples, 2017)
        return samples.take(is_early), samples.take(~is_early & is_test)
    if name == "new":
        is_test |= (tables.fold_of_names(samples.labels) == fold) & ~samples.benign
    return samples.take(~is_test), samples.take(is_test)


def run(data, name, fold, seed):
    """Arrays with one entry for each test row. The unseen clean programs come after the table's rows."""
    training, test = division(data, name, fold)
    own_rows, baseline = len(test), None
    if is_pe(training.fields):
        baseline, unseen = tables.clean_fold(fold)
        kinds = [
            np.concatenate([test.padded([one]).values, unseen.select([one]).values])[:, 0]
            for one in (KIND_FIELD, "Machine")
        ]
        test = Samples.join([test, unseen])
    else:
        kinds = [np.full(own_rows, np.nan)] * 2
    model, pooled = federation(training, seed, baseline, "dirichlet:0.3" if name == "skewed" else "iid")
    if baseline:
        is_stub = is_installer(pooled.fields, pooled.values, pooled.listings) & ~pooled.benign
        pooled = Samples.join([pooled.take(~is_stub), baseline.training])
    test = test.padded(model.plan.fields)
    found = model.predict_samples(test)
    families = np.array(model.plan.classes.names[1:])
    likeliest = families[
        model.outputs(model.plan.encoder.encode(test.values, test.listings))[:, 1:].argmax(axis=1)
    ]
    forest_scores, forest_families = forest(model, pooled, test, seed)
    cut = np.log(model.threshold) - np.log1p(-model.threshold)
    result = {
        "benign": test.benign,
        "public": np.arange(len(test)) >= own_rows,
        "exe": np.nan_to_num(kinds[0]).astype(int) & DLL_FLAG == 0,
        "i386": kinds[1] == 0x14C,
        "known": np.isin(test.labels, training.labels),
        "flagged": found.flagged,
        "Fedra": found.margins,
        "forest": forest_scores,
        "Fedra names": likeliest == test.labels,
        "forest names": forest_families == test.labels,
        "named": found.flagged & (found.labels != "unknown"),
        "confidence": found.confidences,
        "threshold": np.full(len(test), cut),
    }
    if name == "headers":
        result["transcribed"] = tables.transcribed(data, test) & ~result["public"]
    if name in ("headers", "imports"):
        result |= _evasions(model, test, baseline.training.padded(model.plan.fields))
    return result


def _evasions(model, test, clean):
    ransomware = test.take(~test.benign)
    found = {
        "cosmetic fields": evasion.with_cosmetic_fields(model, ransomware, clean),
        "4 changed fields": evasion.with_changed_fields(model, ransomware, clean),
    }
    if FUNCTIONS in model.plan.fields:
        found["20 added imports"] = evasion.with_added_imports(model, ransomware)
    margins = {name: np.zeros(len(test)) for name in found}
    for name, values in found.items():
        margins[name][~test.benign] = values
    return margins
