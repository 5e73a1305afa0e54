"""`fedra demo`."""

import shlex
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from fedra.cli import federation, options
from fedra.cli.output import print_json, say

app = typer.Typer()


@app.command()
def demo(
    data: Annotated[
        list[str] | None,
        typer.Option("--data", metavar="DATA", help=f"{options.DATA_HELP} Default: synthetic files."),
    ] = None,
    folder: Annotated[
        Path,
        typer.Option("--dir", metavar="DIR", file_okay=False, help="For the model, report, keys and logs."),
    ] = Path("fedra-demo"),
    sites: Annotated[int, typer.Option(min=1, max=32, help="How many sites. Each is two processes.")] = 4,
    rounds: federation.Rounds = None,
    attack: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="As for simulate. Default: label-flip, from three sites on."),
    ] = None,
    attackers: federation.Attackers = None,
    defense: federation.Defense = "default",
    partition: federation.Partition = "iid",
    recipe: federation.Recipe = "default",
    seed: options.Seed = 0,
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    json: options.Json = False,
) -> None:
    """Run a real federation of local processes over mutual TLS. Run again after a crash, it resumes."""
    from fedra.database import sole_user
    from fedra.defense.catalogue import check_defense
    from fedra.files import write_atomically
    from fedra.learning import model_file, recipes
    from fedra.reporting.page import render
    from fedra.reporting.results import Results
    from fedra.testbed import attacks, results
    from fedra.testbed.demo import prepare, run
    from fedra.testbed.provisioning import Testbed

    attack = attack or ("label-flip" if attackers or sites >= 3 else attacks.NO_ATTACK)
    attacks.check_attack(attack)
    check_defense(defense)
    testbed = Testbed(
        data=tuple(data or ()), label_column=label_column, ignore_columns=tuple(ignore_column or ()),
        sites=sites, rounds=rounds or recipes.DEFAULT_ROUNDS, partition=partition, recipe=recipe, seed=seed,
        attack=attack, attackers=attacks.count_attackers(attack, attackers, sites), defense=defense,
    )  # fmt: skip
    layout = testbed.layout(say)
    plan, poisoners = testbed.plan(layout), testbed.names[: testbed.attackers]
    federation.say_setup(plan, layout)
    say(f"Poisoning by {attack}: {', '.join(poisoners)}" if poisoners else "Nobody poisons.")

    with sole_user(folder):
        parties, resumed = prepare(folder, testbed, layout)
        say(f"{'Resuming' if resumed else 'Starting'} the services. Their keys and logs are in {parties}")
        ending = run(parties, testbed, lambda record: federation.say_round(record, testbed.rounds))
        model_path = folder / "model.fedra"
        write_atomically(model_path, ending.model_file)
        model = model_file.parse(ending.model_file).model
        alone = results.alone(plan, layout, testbed.rounds, seed)
        summary = results.summarise(model, layout.test, ending.history, poisoners) | {
            "alone": alone,
            "model": str(model_path),
            "released": ending.listing.gate.passed,
            "settings": testbed.model_dump(),
        }
        write_atomically(folder / "results.json", dumps(summary).encode())
        write_atomically(folder / "report.html", render(Results.model_validate(summary)).encode())

    print_json(summary) if json else federation.print_outcome(summary, alone)
    command = ["fedra", "scan", "PATH", "--model", str(model_path)]
    if ending.listing.gate.passed:
        say("The model passed the gate and was signed and released.")
        command += ["--trust", str(parties / "operator" / "release.pem")]
    else:
        say(
            f"The gate did not release the model, so it is unsigned: {'; '.join(ending.listing.gate.reasons)}"
        )
    say(f"See what happened: {folder / 'report.html'}")
    say(f"Scan with it: {shlex.join(command if layout.test.is_pe else [*command, '--table'])}")
