"""`fedra testbed`: a federation in Docker containers, to break on purpose."""

from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import federation, homes, options
from fedra.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from fedra.testbed.containers.engine import Engine

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(group, name="testbed", help="Run a federation in Docker containers, and break it on purpose.")

Name = Annotated[str, typer.Option(help="Which testbed, if you have several.")]
Service = Annotated[str, typer.Argument(help="aggregator, defense, site-N or extractor-N.")]
_DEFAULT = "default"


@group.command()
def up(
    data: federation.TestbedData = None,
    sites: Annotated[int, typer.Option(min=1, max=24, help="How many sites. Each is two containers.")] = 4,
    rounds: federation.Rounds = None,
    attack: federation.TestbedAttack = None,
    attackers: federation.Attackers = None,
    defense: federation.Defense = "default",
    partition: federation.Partition = "iid",
    recipe: federation.Recipe = "default",
    seed: options.Seed = 0,
    label_column: options.LabelColumn = None,
    ignore_column: options.IgnoreColumns = None,
    name: Name = _DEFAULT,
    json: options.Json = False,
) -> None:
    """Make keys and data, and start the containers. The run begins by itself."""
    from fedra.testbed.containers.compose import make_homes
    from fedra.testbed.trial import choose, describe

    testbed = choose(
        tuple(data or ()), sites=sites, rounds=rounds, attack=attack, attackers=attackers, defense=defense,
        partition=partition, recipe=recipe, seed=seed, label_column=label_column,
        ignore_columns=ignore_column or (),
    )  # fmt: skip
    with _engine(name) as engine, TemporaryDirectory() as folder:
        engine.check_free()
        services = make_homes(Path(folder), testbed, testbed.layout(say))
        engine.up(Path(folder), services)
        follow = f"docker logs --follow {engine.container('aggregator').name}"
    sentence = f"Started {describe(testbed)}. Follow it: {follow}"
    homes.done(json, sentence, name=name, services=services, settings=testbed.model_dump())


@group.command()
def status(name: Name = _DEFAULT, json: options.Json = False) -> None:
    """Show each service's state, and where the run stands."""
    with _engine(name) as engine:
        services, run = engine.status(), engine.run_status()
    if json:
        print_json({"services": [asdict(one) for one in services], "run": run})
        return
    rows = (
        (one.service, one.state, one.health, "connected" if one.connected else "cut off") for one in services
    )
    print_table(["Service", "State", "Health", "Network"], rows)
    if run:
        progress = f"Run {run['id']} is {run['state']}: {run['committed_rounds']} of {run['rounds']} rounds"
        say("; ".join(filter(None, [progress, run["remark"]])))
    else:
        say("The aggregator has no run yet, or cannot be asked.")


@group.command()
def kill(service: Service, name: Name = _DEFAULT) -> None:
    """End a service at once, as a power cut would."""
    with _engine(name) as engine:
        engine.container(service).kill()


@group.command()
def pause(service: Service, name: Name = _DEFAULT) -> None:
    """Freeze a service. Its connections stay open."""
    with _engine(name) as engine:
        engine.container(service).pause()


@group.command()
def start(service: Service, name: Name = _DEFAULT) -> None:
    """Bring back a service that was killed or paused."""
    with _engine(name) as engine:
        container = engine.container(service)
        container.unpause() if container.status == "paused" else container.start()


@group.command()
def cut_off(service: Service, name: Name = _DEFAULT) -> None:
    """Pull a service's cable: between sites and aggregator, or else its only one."""
    with _engine(name) as engine:
        engine.cut_off(service)


@group.command()
def reconnect(service: Service, name: Name = _DEFAULT) -> None:
    """Undo cut-off."""
    with _engine(name) as engine:
        engine.reconnect(service)


@group.command()
def down(name: Name = _DEFAULT) -> None:
    """Remove the testbed's containers and networks, with its keys and models."""
    with _engine(name) as engine:
        say(f"Removed {engine.down()} containers.")


def _engine(name: str) -> AbstractContextManager["Engine"]:
    from fedra.testbed.containers.engine import connect

    return connect(name)
