"""What `demo` and `simulate` share: their options, and what they print before, during and after a run."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli.options import DATA_HELP
from fedra.cli.output import percent, print_table, say

if TYPE_CHECKING:
    from fedra.learning.plan import Plan
    from fedra.learning.rounds import RoundRecord
    from fedra.testbed.layout import Layout

Sites = Annotated[int, typer.Option(min=1, max=1000, help="How many sites share the data.")]
Rounds = Annotated[
    int | None, typer.Option(min=1, max=10_000, help="How many rounds to train. Default: the recipe's.")
]
Partition = Annotated[
    str, typer.Option(metavar="iid|dirichlet:A|one-class", help="How the classes are spread over the sites.")
]
Recipe = Annotated[str, typer.Option(metavar="default|dra", help="The encoder, network and training.")]
Attack = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="none, label-flip, hide, hide-family, gan, scale, median, alie, ipm, min-max, output-layer, "
        "bias-shift, backdoor or adaptive.",
    ),
]
TestbedData = Annotated[
    list[str] | None, typer.Option("--data", metavar="DATA", help=f"{DATA_HELP} Default: synthetic files.")
]
TestbedAttack = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="As for simulate. Default: label-flip, from three sites on."),
]
Attackers = Annotated[
    int | None, typer.Option(min=0, help="How many sites attack, from site-1 on. Default: 40% of them.")
]
DEFENSE_HELP = "default, fed-lsae, fedcc, fltrust, multi-krum, median, trimmed-mean or none."
Defense = Annotated[str, typer.Option(metavar="NAME", help=DEFENSE_HELP)]

_FIGURES = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "rdr": "RDR", "bdr": "BDR"}


def say_setup(plan: "Plan", layout: "Layout") -> None:
    """The classes and fields that the data gave, and where its rows went."""
    import numpy as np

    from fedra.data.samples import row_hashes

    at_sites, reference = sum(map(len, layout.sites.values())), len(layout.reference)
    share = reference / (at_sites + reference + len(layout.test))
    say(f"Classes ({len(plan.classes.names)}): {', '.join(plan.classes.names)}")
    say(f"Fields ({len(plan.fields)}): {', '.join(plan.fields)}")
    say(
        f"Samples: {at_sites} at {len(layout.sites)} sites, {len(layout.test)} for the test, "
        f"{reference} in the reference set ({percent(share)})"
    )
    if empty := [site for site, samples in layout.sites.items() if not len(samples)]:
        say(f"The split leaves {', '.join(empty)} with no samples, and so out of the run.")
    trained_on = np.concatenate(
        [row_hashes(part.values) for part in (layout.reference, *layout.sites.values())]
    )
    if repeats := int(np.isin(row_hashes(layout.test.values), trained_on).sum()):
        say(f"{repeats} of the {len(layout.test)} test samples are also trained on: the figures flatter.")
    if plan.classes.synthetic:
        say("The data is synthetic: the figures say nothing about real ransomware.")


def say_round(record: "RoundRecord", rounds: int) -> None:
    rejected = [verdict.site for verdict in record.verdicts if not verdict.accepted]
    say(
        f"Round {record.round}/{rounds}: {len(record.verdicts) - len(rejected)} of {len(record.verdicts)} "
        f"updates accepted{'; rejected ' if rejected else ''}{', '.join(rejected)}"
    )


def print_outcome(summary: Mapping[str, Any], alone: Mapping[str, Mapping[str, Any]]) -> None:
    """Each site alone against the federation, and who was rejected and why, from `testbed.results`."""
    models = {f"{site} alone": figures for site, figures in alone.items()} | {"federation": summary}
    print_table(
        ["Model", *_FIGURES.values()],
        ([name, *(percent(figures[key]) for key in _FIGURES)] for name, figures in models.items()),
        title=f"On {summary['test_samples']} test samples",
    )
    if summary.get("targeted_passed") is not None:
        print(
            f"Of the samples that the attack aims at, {percent(summary['targeted_passed'])} pass as benign."
        )
    if rows := _rejections(summary["history"], summary["attackers"]):
        print_table(["Site", "Role", "Rejected", "Latest reason"], rows, title="Rejected updates")
    else:
        print("No update was rejected.")


def _rejections(history: Sequence[Mapping[str, Any]], attackers: Sequence[str]) -> list[list[str]]:
    sent: Counter[str] = Counter()
    reasons = defaultdict(list)
    for verdict in (verdict for record in history for verdict in record["verdicts"]):
        sent[verdict["site"]] += 1
        if not verdict["accepted"]:
            reasons[verdict["site"]].append("; ".join(verdict["reasons"]))
    return [
        [
            site,
            "attacker" if site in attackers else "honest",
            f"{len(reasons[site])} of {sent[site]}",
            reasons[site][-1] if reasons[site] else "",
        ]
        for site in sent
        if reasons[site] or site in attackers
    ]
