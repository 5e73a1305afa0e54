"""Detection beside a pooled forest. docs/detection.md has the method."""

import argparse
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from benchmarks import detection_privacy
from benchmarks.detection_data import FOLDS, UNTOUCHED
from benchmarks.detection_runs import run
from fedra.learning.metrics import detection_at

CONTENDERS = ("Fedra", "forest")


def share(hits):
    return f"{hits.mean():.2%} ({hits.sum():,} of {len(hits):,})" if len(hits) else "no rows"


def caught_at_one_percent(rows, clean, ransomware):
    rates = {who: detection_at(0.01, rows[who][clean], rows[who][ransomware]) for who in CONTENDERS}
    return (
        ", ".join(f"{who} {rate.value or 0:.1%}" for who, rate in rates.items()) + f" of {ransomware.sum():,}"
    )


def figures(rows):
    """Each figure that these rows can give."""
    flagged, public, exe, i386 = (rows[name] for name in ("flagged", "public", "exe", "i386"))
    ransomware, own_clean = ~rows["benign"], rows["benign"] & ~rows["public"]
    known, new = ransomware & rows["known"], ransomware & ~rows["known"]
    yield "Ransomware caught, of families in training", share(flagged[known])
    if public.any():
        yield "The same, of 32 bits", share(flagged[known & i386])
        for kind, which in {"builds": True, "EXEs": exe, "32-bit EXEs": exe & i386, "DLLs": ~exe}.items():
            yield f"Unseen clean {kind} flagged", share(flagged[public & which])
        for title, which in {"families in training": known, "families left out": new}.items():
            if which.any():
                yield f"Caught at 1% of EXEs, {title}", caught_at_one_percent(rows, public & exe, which)
                yield (
                    f"The same on 32 bits alone, {title}",
                    caught_at_one_percent(rows, public & exe & i386, which & i386),
                )
    if own_clean.any():
        yield "The table's clean rows flagged", share(flagged[own_clean])
        if own_clean.sum() >= 100:
            yield "Caught at 1% of those", caught_at_one_percent(rows, own_clean, ransomware)
    for who in CONTENDERS:
        yield f"Family right, {who}", share(rows[f"{who} names"][known])
    sure = rows["named"] & (rows["confidence"] >= 0.9)
    yield "Right, of the families named at 90%", share(rows["Fedra names"][sure])
    yield "Named at 90%, of known families caught", share(sure[known & flagged])
    if "transcribed" in rows:
        yield "Caught, of the rows that were not transcribed", share(flagged[known & ~rows["transcribed"]])
        for who in CONTENDERS:
            yield (
                f"Family right among those, {who}",
                share(rows[f"{who} names"][known & ~rows["transcribed"]]),
            )
    for disguise in ("cosmetic fields", "4 changed fields", "20 added imports"):
        if disguise in rows:
            passes = rows[disguise] < rows["threshold"]
            yield f"Passing with {disguise}", share(passes[known])
            yield f"Passing with {disguise}, of those caught", share(passes[known & flagged])


TRIALS = {
    "headers": "The header table",
    "imports": "ransomware-imports",
    "later": "ransomware-imports, trained up to 2017 and tested on later builds",
    "new": "The header table with a fifth of its families left out",
    "skewed": "The header table, at sites split by Dirichlet 0.3",
    "families": "families-imports",
    "clamp": "ClaMP",
    "sorel": "sorel-headers",
    "mlran": "MLRan, in its authors' split",
    "nbaiot": "N-BaIoT",
}


def pooled(results):
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the public tables")
    parser.add_argument("--only", nargs="+", choices=[*TRIALS, "membership"], default=[*TRIALS, "membership"])
    parser.add_argument("--tuning", action="store_true", help="leave out the fold that no choice may see")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")
    # Each fold has a seed of its own, and the untouched one is run with every seed.
    once = [(fold, fold) for fold in range(FOLDS) if not (options.tuning and fold == UNTOUCHED)]
    again = [] if options.tuning else [(UNTOUCHED, seed) for seed in range(FOLDS)]
    with ProcessPoolExecutor() as pool:
        for name in (name for name in options.only if name in TRIALS):
            runs = once if name == "mlran" else sorted({*once, *again})
            results = dict(
                zip(runs, pool.map(partial(run, options.data, name), *zip(*runs, strict=True)), strict=True)
            )
            groups = [group for group in (once, again) if group and set(group) <= set(runs)]
            print(f"\n{TRIALS[name]}\n| Measure | All folds | The untouched fold, 5 seeds |\n|---|---|---|")
            columns = [list(figures(pooled([results[one] for one in group]))) for group in groups]
            others = dict(columns[1]) if len(columns) > 1 else {}
            for title, figure in columns[0]:
                print(f"| {title} | {figure} | {others.get(title, '')} |", flush=True)
    if "membership" in options.only:
        detection_privacy.report(options.data)


if __name__ == "__main__":
    main()
