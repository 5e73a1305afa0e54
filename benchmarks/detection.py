"""Detection against the pooled forest and the DRA paper's recipe. docs/detection.md has the method."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks import detection_data as data
from benchmarks import detection_privacy as privacy
from benchmarks.detection_runs import CONTENDERS, Division, Tally
from fedra.data.labels import BENIGN
from fedra.data.samples import Samples
from fedra.data.tables import read_samples
from fedra.testbed.layout import split_by_group


def target(wanted, met):
    print(f"  {'MET   ' if met else 'MISSED'} {wanted}")


def folded(samples, run):
    """Each seed's folds: a seed for the fold, its training rows and its test rows."""
    for seed in range(run.seeds):
        for number, test in enumerate(data.folds(samples, seed)):
            yield seed * data.FOLDS + number, samples.take(~test), samples.take(test)


def show(tally, *names):
    for name in names:
        rates = f"RDR {tally.rate(f'{name} rdr'):.1f}%, BDR {tally.rate(f'{name} bdr'):.1f}%"
        print(f"  {name:18} accuracy {tally.counted(name)}, {rates}")


def families(run):
    """PE families of 10 rows or more, in grouped folds, at even and at Dirichlet 0.3 sites."""
    samples, tally = data.families(run.data), Tally()
    clean, _ = data.clean_files(run.clean, samples.fields)
    for seed, training, test in folded(samples, run):
        even = Division.of(training, run.defense, seed)
        skewed = Division.of(training, run.defense, seed, "dirichlet:0.3")
        for name, judge in even.contenders().items():
            tally.score(name, judge, test)
            tally.add(f"{name} alarms", judge(clean)[0] != BENIGN, None)
        tally.score("dirichlet", skewed.federation(), test)
        best = max(skewed.alone(), key=lambda judge: (judge(test)[0] == test.labels).sum())
        tally.score("best site alone", best, test)
    show(tally, *CONTENDERS, "dirichlet", "best site alone")
    share = (100 - tally.rate("default")) / (100 - tally.rate("dra"))
    target(f"at most a third of dra's errors: {share:.2f}, {tally.paired('default', 'dra')}", share <= 1 / 3)
    target(
        f"within 1 point of the forest: {tally.paired('default', 'forest')}",
        tally.gap("default", "forest") >= -1,
    )
    target(
        f"Dirichlet within 2 points of IID: {tally.paired('dirichlet', 'default')}",
        tally.gap("dirichlet", "default") >= -2,
    )
    target(
        f"Dirichlet above each fold's best site: {tally.paired('dirichlet', 'best site alone')}",
        tally.gap("dirichlet", "best site alone") > 0,
    )
    alarms = ", ".join(f"{name} {tally.rate(f'{name} alarms'):.1f}%" for name in CONTENDERS)
    print(f"  real clean files flagged after training on the table alone: {alarms}")


def provenance(run):
    """The same without the rows that a language model transcribed."""
    samples, tally = data.families(run.data), Tally()
    samples = samples.take(~data.transcribed(run.data, samples))
    for seed, training, test in folded(samples, run):
        division = Division.of(training, run.defense, seed)
        for name, judge in division.contenders().items():
            tally.add(name, judge(test)[0] == test.labels, test.groups())
    for name in CONTENDERS:
        print(f"  {name:18} accuracy {tally.counted(name)}")
    print(f"  against the forest: {tally.paired('default', 'forest')}")


def clean_files(run):
    """Real clean files from packages left out of training, and disguised ransomware."""
    samples, tally = data.families(run.data), Tally()
    clean, packages = data.clean_files(run.clean, samples.fields)
    kinds = {"DLLs": data.is_dll(clean), "EXEs": ~data.is_dll(clean)}
    parts = kinds | {name: packages == name for name in np.unique(packages)}
    for seed, training, test in folded(samples, run):
        left_out = data.name_folds(packages, seed // data.FOLDS)[seed % data.FOLDS]
        division = Division.of(Samples.join([training, clean.take(~left_out)]), run.defense, seed)
        ransomware = test.take(test.labels != BENIGN)
        for name, judge in division.contenders().items():
            flagged = judge(clean)[0] != BENIGN
            for part, rows in {"all": left_out, **parts}.items():
                tally.add(f"{name} {part}", flagged[rows & left_out], packages[rows & left_out])
            for look, rows in [("itself", ransomware), *data.disguises(ransomware)]:
                tally.add(f"{name} as {look}", judge(rows)[0] != BENIGN, ransomware.groups())
    for name in CONTENDERS:
        print(f"  {name:8} flags {tally.counted(f'{name} all')}; RDR {tally.counted(f'{name} as itself')}")
    for part in parts:
        print(
            f"    {part:24} {tally.counted(f'default {part}'):26} forest {tally.rate(f'forest {part}'):.1f}%"
        )
    print(f"  flagged, against the forest, over packages: {tally.paired('default all', 'forest all')}")
    target("at most 0.5% flagged", tally.rate("default all") <= 0.5)
    target("RDR at least 97%", tally.rate("default as itself") >= 97)
    for look, _ in data.disguises(samples):
        ours, forest = ((f"{name} as {look}", f"{name} as itself") for name in ("default", "forest"))
        cost = f"{tally.paired(*ours)}; forest {tally.gap(*forest):+.1f}"
        target(f"disguised as {look}, at most 5 points of RDR: {cost}", tally.gap(*ours) >= -5)


def uneven(run):
    """12 sites whose sizes differ 100-fold, the largest almost all benign, on the table and clean files."""
    samples, tally = data.families(run.data), Tally()
    samples = Samples.join([samples, data.clean_files(run.clean, samples.fields)[0]])
    for seed, training, test in folded(samples, run):
        even = Division.of(training, run.defense, seed, sites=12)
        sites = data.uneven_sites(even.pooled, 12, np.random.default_rng(seed))
        tally.score("even", even.federation(), test)
        tally.score("uneven", even.with_sites(sites).federation(), test)
    print(f"  sizes in the last fold: {', '.join(str(len(site)) for site in sites)}")
    show(tally, "even", "uneven")
    for rate in ("rdr", "bdr"):
        pair = f"uneven {rate}", f"even {rate}"
        target(f"{rate.upper()} within 2 points of IID: {tally.paired(*pair)}", tally.gap(*pair) >= -2)


def membership(run):
    """Membership inference from one update of a 200-sample site, in the first and in the sixth round."""
    for table, samples in {"PE families": data.families(run.data), "ClaMP": _clamp(run)}.items():
        found = {}
        for seed in range(4 * run.seeds):
            order = np.random.default_rng(seed).permutation(len(samples))
            members, others, rest = map(
                samples.take, np.split(order[:1000], np.array([1, 2]) * privacy.SITE_ROWS)
            )
            division = Division.of(rest, "none", seed)
            members, others = (
                s.take(np.isin(s.labels, division.layout.classes.names)) for s in (members, others)
            )
            for recipe in ("default", "dra"):
                start = division.model(recipe, rounds=5 * (seed % 2))
                for attack, auc in privacy.attack(start, members, others, seed).items():
                    found.setdefault(recipe, {}).setdefault(attack, []).append(auc)
        best = {}
        for recipe, attacks in found.items():
            means = {attack: np.mean(aucs) for attack, aucs in attacks.items()}
            best[recipe] = max(max(auc, 1 - auc) for auc in means.values())
            print(f"  {table}, {recipe}: {', '.join(f'{attack} {auc:.3f}' for attack, auc in means.items())}")
        target(
            f"{table}, best AUC at most 0.05 above dra's: {best['default']:.3f}, {best['dra']:.3f}",
            best["default"] <= best["dra"] + 0.05,
        )


def new_families(run):
    """Families left out of training, at 1% false alarms on clean files of packages left out too."""
    samples, tally = data.once(read_samples(run.data / data.PE_TABLE)), Tally()
    clean, packages = data.clean_files(run.clean, samples.fields)
    benign, ransomware = (samples.take(rows) for rows in (samples.labels == BENIGN, samples.labels != BENIGN))
    for seed in range(run.seeds):
        scores = {}
        pairs = zip(data.name_folds(ransomware.labels, seed), data.name_folds(packages, seed), strict=True)
        for fold, (new, left_out) in enumerate(pairs):
            training = Samples.join([benign, ransomware.take(~new), clean.take(~left_out)])
            division = Division.of(training, run.defense, seed * data.FOLDS + fold)
            for name, judge in division.contenders().items():
                ours = scores.setdefault(name, (np.zeros(len(ransomware)), np.zeros(len(clean))))
                said, ours[0][new] = judge(ransomware.take(new))
                ours[1][left_out] = judge(clean.take(left_out))[1]
                tally.add(f"{name} shipped", said != BENIGN, None)
                tally.add(f"{name} unknown", said[said != BENIGN] == "unknown", None)
        for name, (theirs, harmless) in scores.items():
            tally.add(name, theirs > np.quantile(harmless, 0.99, method="higher"), ransomware.labels)
    for name in CONTENDERS:
        print(f"  {name:8} {tally.counted(name)}; at its own threshold {tally.rate(f'{name} shipped'):.1f}%")
    print(f"  of those that default flags, {tally.counted('default unknown')} get the family unknown")
    print(f"  against the forest, over families: {tally.paired('default', 'forest')}")
    target("at least 65% detected", tally.rate("default") >= 65)


def clamp(run):
    """ClaMP without duplicates, in a grouped split per seed."""
    samples, tally = _clamp(run), Tally()
    for seed in range(run.seeds):
        test, training = split_by_group(samples, 0.2, np.random.default_rng(seed))
        division = Division.of(training, run.defense, seed)
        for name, judge in division.contenders().items():
            tally.score(name, judge, test)
    show(tally, *CONTENDERS)
    target(
        f"within 1 point of the forest: {tally.paired('default', 'forest')}",
        tally.gap("default", "forest") >= -1,
    )


def mlran(run):
    """MLRan in its authors' split, on its distinct test rows and on all of them."""
    training, published, tally = (
        data.once(data.mlran(run.data, "train")),
        data.mlran(run.data, "test"),
        Tally(),
    )
    test = data.once(published)
    for seed in range(run.seeds):
        division = Division.of(training, run.defense, seed)
        for name, judge in division.contenders().items():
            tally.score(name, judge, test)
            tally.score(f"{name}, all rows", judge, published)
    for name in (f"{name}{rows}" for rows in ("", ", all rows") for name in CONTENDERS):
        print(
            f"  {name:18} ransomware or not {tally.counted(f'{name} binary')}, family {tally.counted(name)}"
        )
    binary = tally.paired("default binary", "forest binary")
    target(f"98% ransomware or not; against the forest {binary}", tally.rate("default binary") >= 98)
    target(
        f"80% by family; against the forest {tally.paired('default', 'forest')}", tally.rate("default") >= 80
    )


def _clamp(run):
    return data.once(read_samples(run.data / "clamp.csv"))


MEASURES = {
    f.__name__: f for f in (families, provenance, clean_files, uneven, membership, new_families, clamp, mlran)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the public tables")
    parser.add_argument("--clean", type=Path, required=True, help="clean PE files, one subfolder per package")
    parser.add_argument("--defense", default="none", help="the defence of the default recipe's federations")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    run = parser.parse_args()
    warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
    for name in run.only:
        started = time.process_time()
        print(MEASURES[name].__doc__)
        MEASURES[name](run)
        print(f"  ({time.process_time() - started:.0f} s of CPU)", flush=True)


if __name__ == "__main__":
    main()
