"""The defence benchmark's tables. Losses are in points against a baseline on the same rows and seeds."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np

from benchmarks.defense_cells import TARGETED, Cell, WarmOracle, rows_of, split
from fedra.data.labels import BENIGN
from fedra.defense.layered import STAGES
from fedra.defense.rule import DEFENSES
from fedra.testbed.attacks import ATTACKS

TABLES = ("pe", "clamp", "nbaiot")
PARTITIONS = ("iid", "dirichlet:0.3", "one-class")
ABLATION_ATTACKS = ("label-flip", "hide", "scale", "median", "ipm", "backdoor", "adaptive")
ABLATION_TABLES = ("pe", "clamp")
_RESAMPLES = 500


def grid(defense, attacks, tables=TABLES, partitions=PARTITIONS, **more):
    """Cells without their seed. With one malicious class, hide-family is the same as hide."""
    return [
        Cell(table, partition, attack, defense, 0, **more)
        for table, partition, attack in product(tables, partitions, attacks)
        if attack != "hide-family" or table.startswith("pe")
    ]


def targets(cache, seeds):
    cells = grid("default", ATTACKS)
    _heading("`default` under each attack: loss against the oracle", "Attack", *_LOSS_COLUMNS, *_ROLE_COLUMNS)
    for attack in ATTACKS:
        chosen = grid("default", [attack])
        _row(attack, *_losses(cache, chosen, seeds), *_roles(cache, chosen, seeds))
    for title, chosen in {
        "all": cells,
        "PE without transcribed rows": grid("default", ATTACKS, ["pe-denormalised"], ["iid"]),
    }.items():
        _row(title, *_losses(cache, chosen, seeds), *_roles(cache, chosen, seeds))

    warmed = _paired(cache, grid(f"{WarmOracle.__module__}:WarmOracle", ["ipm"]), seeds, "accuracy")
    print(f"\nThe oracle itself, with the warm-up on the reference set: {_interval(warmed)} in accuracy")

    _heading("Cells more than 3 points below the oracle (* significantly)", "Cell", "Measure", "Loss")
    for cell, measure in product(cells, ("accuracy", "rdr")):
        loss = _paired(cache, [cell], seeds, measure)
        if loss[0] > 3:
            _row(
                f"{cell.table}, {cell.partition}, {cell.attack}",
                measure,
                _interval(loss) + (" *" if loss[1] > 3 else ""),
            )

    _heading("No attack: loss against FedAvg", "Data", "Sites", "Accuracy", "RDR", "Honest updates rejected")
    for cell in grid("default", ["none"]):
        losses = (_interval(_paired(cache, [cell], seeds, measure)) for measure in ("accuracy", "rdr"))
        _row(cell.table, cell.partition, *losses, f"{_mean(cache, [cell], seeds, 'honest_rejected'):.1f}%")
    for partition in PARTITIONS:
        chosen = grid("default", ["none"], partitions=[partition])
        losses = (_interval(_paired(cache, chosen, seeds, measure)) for measure in ("accuracy", "rdr"))
        _row("all", partition, *losses, f"{_mean(cache, chosen, seeds, 'honest_rejected'):.1f}%")

    _heading("Targeted samples that pass as benign", "Attack", "Data", "Sites", "default", "oracle", "none")
    for cell in sorted(grid("default", TARGETED), key=lambda cell: cell.attack):
        passed = (
            _mean(cache, [replace(cell, defense=name)], seeds, "passed")
            for name in ("default", "oracle", "none")
        )
        _row(cell.attack, cell.table, cell.partition, *(f"{share:.1f}%" for share in passed))


def lone_family(cache, seeds):
    """The three families with the most test rows, each in turn at one site alone."""
    training, test = split(cache.data, "pe")
    counts = Counter(label for label in test.labels.tolist() if label != BENIGN and label in training.labels)
    _heading("A family that one site holds and the reference set lacks", "Sites", "Recall", "default", "none")
    for partition, (measure, name) in product(PARTITIONS, {"flagged": "detected", "right": "named"}.items()):
        recalls = {"default": [], "none": []}
        for (family, _), seed, defense in product(counts.most_common(3), seeds, recalls):
            result = cache[Cell("pe", partition, "none", defense, seed, lone_family=family)]
            recalls[defense].append(rows_of(result, measure, len(test))[test.labels == family].mean())
        _row(partition, name, *(f"{np.mean(values):.1%}" for values in recalls.values()))


def rivals(cache, seeds):
    among = {"tables": ("pe", "nbaiot"), "partitions": ("iid",)}
    _compare(cache, seeds, "All defences", ATTACKS, {name: {"defense": name, **among} for name in DEFENSES})


def ablation(cache, seeds):
    variants = {"default": {"defense": "default"}}
    variants |= {f"without {stage}": {"defense": f"without-{stage}"} for stage in STAGES}
    variants |= {f"{how} reference": {"defense": "default", "reference": how} for how in ("third", "skewed")}
    variants = {name: variant | {"tables": ABLATION_TABLES} for name, variant in variants.items()}
    _compare(cache, seeds, f"Ablation, under {', '.join(ABLATION_ATTACKS)}", ABLATION_ATTACKS, variants)


_LOSS_COLUMNS = ("Accuracy", "RDR", "Worst cell, accuracy", "Worst cell, RDR")
_ROLE_COLUMNS = ("Attackers rejected", "Attackers' weight", "Honest rejected")


def _compare(cache, seeds, title, attacks, variants):
    columns = (
        *_LOSS_COLUMNS,
        "Attackers rejected",
        "Backdoor passes",
        "No attack: accuracy",
        "No attack: rejected",
    )
    _heading(f"{title}: loss against the oracle, seeds {seeds}", "Defence", *columns)
    for name, variant in variants.items():
        attacked, calm = grid(attacks=attacks, **variant), grid(attacks=["none"], **variant)
        _row(
            name,
            *_losses(cache, attacked, seeds),
            f"{_mean(cache, attacked, seeds, 'attackers_rejected'):.0f}%",
            f"{_mean(cache, grid(attacks=['backdoor'], **variant), seeds, 'passed'):.0f}%",
            f"{_paired(cache, calm, seeds, 'accuracy')[0]:.1f}",
            f"{_mean(cache, calm, seeds, 'honest_rejected'):.1f}%",
        )


def _losses(cache, cells, seeds):
    measures = ("accuracy", "rdr")
    worst = (max(_paired(cache, [cell], seeds, measure)[0] for cell in cells) for measure in measures)
    return *(_interval(_paired(cache, cells, seeds, m)) for m in measures), *(f"{loss:.1f}" for loss in worst)


def _roles(cache, cells, seeds):
    names = ("attackers_rejected", "attackers_weight", "honest_rejected")
    return [f"{_mean(cache, cells, seeds, name):.0f}%" for name in names]


def _mean(cache, cells, seeds, name):
    return 100 * np.mean([cache[replace(cell, seed=seed)][name] for cell in cells for seed in seeds])


def _paired(cache, cells, seeds, measure):
    """The mean loss against the oracle, with a 95% interval from resampling seeds and test groups."""
    random, total = np.random.default_rng(0), 0
    for table in dict.fromkeys(cell.table for cell in cells):
        test = split(cache.data, table)[1]
        rows, name = (test.labels != BENIGN, "flagged") if measure == "rdr" else (slice(None), "right")
        losses = np.zeros((len(seeds), len(test)))
        for cell, (index, seed) in product((c for c in cells if c.table == table), enumerate(seeds)):
            baseline, ours = (cache[replace(cell, seed=seed, defense=d)] for d in ("oracle", cell.defense))
            losses[index] += rows_of(baseline, name, len(test)) - rows_of(ours, name, len(test))
        group = np.unique(test.groups()[rows], return_inverse=True)[1]
        of_seeds, of_rows = _resample(random, len(seeds)), _resample(random, group.max() + 1)[:, group]
        total += ((of_seeds @ losses[:, rows]) * of_rows).sum(axis=1) / of_rows.sum(axis=1) / len(seeds)
    estimate, *resampled = 100 * total / len(cells)
    return estimate, *np.quantile(resampled, [0.025, 0.975])


def _resample(random, count):
    """How often each item is drawn, per resample. The first takes each once."""
    return np.vstack([np.ones(count), random.multinomial(count, np.ones(count) / count, _RESAMPLES)])


def _interval(loss):
    return "{:.1f} ({:.1f} to {:.1f})".format(*loss)


def _heading(title, *columns):
    print(f"\n### {title}\n")
    _row(*columns)
    _row(*["---"] * len(columns))


def _row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)
