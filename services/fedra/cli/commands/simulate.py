"""`fedra simulate`."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from fedra.cli import federation, options
from fedra.cli.output import print_json, say

app = typer.Typer()


@app.command()
def simulate(
    data: Annotated[list[str], typer.Argument(metavar="DATA...", help=options.DATA_HELP)],
    sites: federation.Sites = 4,
    rounds: federation.Rounds = None,
    partition: federation.Partition = "iid",
    recipe: federation.Recipe = "default",
    attack: federation.Attack = "none",
    attackers: federation.Attackers = None,
    defense: Annotated[
        str,
        typer.Option(
            metavar="NAME", help=f"{federation.DEFENSE_HELP} Also oracle, which is told who attacks."
        ),
    ] = "default",
    test: Annotated[
        list[str] | None, typer.Option(metavar="DATA", help="Test on this, and split no test rows off DATA.")
    ] = None,
    seed: options.Seed = 0,
    save: Annotated[
        Path | None, typer.Option(metavar="MODEL", dir_okay=False, help="Write the model here.")
    ] = None,
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    json: options.Json = False,
) -> None:
    """Run a whole federation in one process. An attack or a defence may be your own module:Class."""
    from fedra.data.samples import Samples
    from fedra.extractor.files import load_samples
    from fedra.learning import model_file, recipes
    from fedra.testbed import results, simulation
    from fedra.testbed.attacks import count_attackers
    from fedra.testbed.layout import split_dataset
    from fedra.testbed.simulation import load_attack, load_defense

    count = count_attackers(attack, attackers, sites)
    scenario = simulation.Scenario(rounds or recipes.DEFAULT_ROUNDS, defense, attack, count, seed)
    load_attack(attack)  # a wrong name fails before the data is read
    load_defense(defense, ())

    sources = [
        load_samples(source, label_column, ignore_column or (), say) for source in (data, test) if source
    ]
    shared = Samples.join(sources).fields
    samples, *given = (source.select(shared) for source in sources)
    layout = split_dataset(samples, sites, partition, seed, *given)
    plan = recipes.make_plan(recipe, samples.fields, layout.classes, layout.reference)
    federation.say_setup(plan, layout)

    outcome = simulation.simulate(
        plan, layout, scenario, lambda record, _: federation.say_round(record, scenario.rounds)
    )
    if save:
        model_file.write(save, outcome.model)
        say(f"Wrote {save}")
    summary = results.summarise(outcome.model, layout.test, outcome.history, scenario.attacking(layout)) | {
        "targeted_passed": results.targeted_passed(outcome.model, layout, scenario),
        "settings": asdict(scenario) | {"sites": sites, "partition": partition, "recipe": recipe},
        "data_sha256": results.digest(samples, *given),
        "fedra": version("fedra"),
    }
    if json:
        print_json(summary)
    else:
        federation.print_outcome(summary, results.alone(plan, layout, scenario.rounds, seed))
