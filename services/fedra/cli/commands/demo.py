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
    data: federation.TestbedData = None,
    folder: Annotated[
        Path,
        typer.Option("--dir", metavar="DIR", file_okay=False, help="For the model, report, keys and logs."),
    ] = Path("fedra-demo"),
    sites: Annotated[int, typer.Option(min=1, max=32, help="How many sites. Each is two processes.")] = 4,
    rounds: federation.Rounds = None,
    attack: federation.TestbedAttack = None,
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
    from fedra.files import lock_directory, write_atomically
    from fedra.learning import model_file
    from fedra.reporting.page import render
    from fedra.reporting.results import Results
    from fedra.testbed import results
    from fedra.testbed.demo import prepare, run
    from fedra.testbed.trial import choose

    testbed = choose(
        tuple(data or ()), sites=sites, rounds=rounds, attack=attack, attackers=attackers, defense=defense,
        partition=partition, recipe=recipe, seed=seed, label_column=label_column,
        ignore_columns=ignore_column or (),
    )  # fmt: skip
    layout = testbed.layout(say)
    plan, poisoners = testbed.plan(layout), testbed.names[: testbed.attackers]
    federation.say_setup(plan, layout)
    say(f"Poisoning by {testbed.attack}: {', '.join(poisoners)}" if poisoners else "Nobody poisons.")

    with lock_directory(folder):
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
