"""`fedra run`: starting, watching and stopping training."""

from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import federation, homes, options
from fedra.cli.output import print_json, say

if TYPE_CHECKING:
    from fedra.learning.rounds import RoundRecord
    from fedra.v1.operator_pb2 import Run

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(group, name="run", help="Start, watch and stop training.", rich_help_panel="Operator")

RunId = Annotated[
    int, typer.Argument(metavar="[RUN]", min=0, max=2**31, help="Default: the latest.", show_default=False)
]


@group.command()
def start(
    rounds: federation.Rounds = None,
    sites_per_round: Annotated[int | None, typer.Option(help="Default: all.")] = None,
    quorum: Annotated[
        int | None, typer.Option(help="The fewest answers per round. Default: a majority, at least 2.")
    ] = None,
    deadline: Annotated[float, typer.Option(help="Seconds that a round waits for slow sites.")] = 600,
    recipe: federation.Recipe = "default",
    epochs: Annotated[int | None, typer.Option(help="Local epochs per round. Default: the recipe's.")] = None,
    hidden: Annotated[
        list[int] | None,
        typer.Option(metavar="WIDTH", help="A hidden layer; repeat it. Default: the recipe's."),
    ] = None,
    field: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A field; repeat it. Default: the reference set's."),
    ] = None,
    classes: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A family and its aliases per line. Default: the reference set's."),
    ] = None,
    start_from: Annotated[
        int | None, typer.Option(metavar="VERSION", help="A release to train further.")
    ] = None,
    seed: options.Seed = 0,
    home: homes.OperatorHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Start a run. It goes on in the aggregator, also across restarts."""
    from fedra.data.labels import read_classes
    from fedra.rpc.channel import TRANSFER_SECONDS
    from fedra.v1.operator_pb2 import StartRunRequest

    chosen = {
        "rounds": rounds, "sites_per_round": sites_per_round, "quorum": quorum, "deadline": deadline,
        "recipe": recipe, "epochs": epochs, "hidden": hidden, "fields": field, "start_from": start_from,
        "seed": seed, "classes": read_classes(classes).model_dump() if classes else None,
    }  # fmt: skip
    request = StartRunRequest(settings_json=dumps({k: v for k, v in chosen.items() if v is not None}))
    with homes.operator(home).calling() as aggregator:
        _show(aggregator.StartRun(request, timeout=TRANSFER_SECONDS).run, json)


@group.command()
def status(run: RunId = 0, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Show where a run stands, and what it waits for."""
    _show(homes.operator(home).run(run), json)


@group.command()
def watch(run: RunId = 0, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Follow a run, and exit 2 unless it finishes. With --json: a line per round, then the run."""

    def on_round(record: "RoundRecord", current: "Run") -> None:
        print_json(asdict(record)) if json else federation.say_round(record, current.rounds)

    ended = homes.operator(home).watch(run, on_round, say)
    _show(ended, json)
    raise typer.Exit(0 if ended.state == "finished" else 2)


@group.command()
def stop(home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """End the running run for good. It makes no model."""
    from fedra.rpc.channel import CALL_SECONDS
    from fedra.v1.operator_pb2 import StopRunRequest

    with homes.operator(home).calling() as aggregator:
        _show(aggregator.StopRun(StopRunRequest(), timeout=CALL_SECONDS).run, json)


def _show(run: "Run", json: bool) -> None:
    progress = f"{run.committed_rounds} of {run.rounds} rounds, quorum {run.quorum}, defence {run.defense}"
    outcome = f"it made model {run.model_version}" if run.model_version else run.remark
    outcome = outcome or (f"it awaits {', '.join(run.awaited)}" if run.awaited else "")
    homes.done(
        json,
        "; ".join(filter(None, [f"Run {run.id} is {run.state}: {progress}", outcome])),
        **homes.plain(run),
    )
