"""A trial's results, and `fedra simulate` from its DATA to them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fedra import __version__
from fedra.data.samples import Samples
from fedra.defense import gate
from fedra.extractor.local import load_samples
from fedra.learning.local import LocalData
from fedra.learning.metrics import headline
from fedra.learning.model import Model
from fedra.learning.rounds import RoundRecord
from fedra.reporting.results import Results, SiteAlone
from fedra.testbed.layout import Layout, digest, split_dataset
from fedra.testbed.simulation import load_attack, load_defense, simulate
from fedra.testbed.trial import Trial


def run_simulation(
    trial: Trial,
    test_data: Sequence[str],
    with_alone: bool,
    say: Callable[[str], None],
    on_round: Callable[[RoundRecord], None],
) -> tuple[Model, Results]:
    """Read the data, split it, train, and put the model to the gate and to the test rows."""
    load_attack(trial.attack)  # a wrong name fails before the data is read
    load_defense(trial.defense, ())
    reading = replace(trial.read_options, other_data=(*trial.data, *test_data))
    sources = [load_samples(data, reading, say) for data in (trial.data, test_data) if data]
    shared_fields = Samples.join(sources).fields
    samples, *test = (source.select(shared_fields) for source in sources)
    layout = split_dataset(samples, trial.sites, trial.partition, trial.seed, *test)
    first = trial.first_model(layout)
    for line in layout.describe(first.plan):
        say(line)

    outcome = simulate(first, layout, trial, lambda record, _: on_round(record))
    judgement = gate.judge(outcome.model, layout.reference, [], gate.Floors())
    results = trial_results(trial, layout, outcome.model, outcome.history, with_alone)
    results.add_gate(judgement.passed, judgement.reasons)
    results.data_sha256 = digest(samples, *test)
    return outcome.model, results


def trial_results(
    trial: Trial, layout: Layout, model: Model, history: Sequence[RoundRecord], with_alone: bool
) -> Results:
    results = Results.of(history, trial.poisoners)
    results.add_model(model, layout.test)
    results.targeted_passed = targeted_passed(model, layout, trial)
    if with_alone:
        results.alone = sites_alone(trial, layout)
    results.settings = trial.model_dump()
    results.fedra = __version__
    return results


def sites_alone(trial: Trial, layout: Layout) -> dict[str, SiteAlone]:
    """Each site trained by itself, on its true labels, and scored on the test rows."""
    first = trial.first_model(layout)
    undefended = Trial(sites=1, rounds=trial.rounds, defense="none", seed=trial.seed)
    results = {}
    for site, samples in layout.sites.items():
        metrics = {}
        if len(LocalData.of(first.plan, samples).training):
            outcome = simulate(first, replace(layout, sites={site: samples}), undefended)
            metrics = headline(outcome.model, layout.test)
        results[site] = SiteAlone(samples=len(samples), **metrics)
    return results


def targeted_passed(model: Model, layout: Layout, trial: Trial) -> float | None:
    """For an attack that aims at some samples, the share of them that pass as benign."""
    attack = load_attack(trial.attack)
    if attack is None:
        return None
    honest = [samples for site, samples in layout.sites.items() if site not in trial.poisoners]
    peers = [LocalData.of(model.plan, samples).training for samples in honest]
    aimed_at = attack.targeted(peers, layout.test.select(model.plan.fields))
    return float(1 - model.predict_samples(aimed_at).flagged.mean()) if aimed_at else None
