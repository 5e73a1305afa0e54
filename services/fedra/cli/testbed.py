"""Commands that run a trial: `demo`, `simulate` and `testbed`."""

import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedra.cli import options
from fedra.cli.output import done, percent, print_json, print_table, say, say_round
from fedra.data.reader import ReadOptions
from fedra.defense.rule import DEFENSES
from fedra.reporting.results import Metrics, Results, site_histories
from fedra.testbed.attacks import ATTACKS, NO_ATTACK
from fedra.testbed.trial import Trial

if TYPE_CHECKING:
    from fedra.testbed.containers.engine import Engine

app = typer.Typer()
containers = options.add_group(
    app, "testbed", "Run a federation in Docker containers, and break it on purpose."
)

TrialData = Annotated[
    list[str] | None,
    typer.Option("--data", metavar="DATA", help=f"{options.DATA_HELP} Default: synthetic files."),
]
Name = Annotated[str, typer.Option(help="Which testbed, if you have several.")]
Service = Annotated[str, typer.Argument(help="aggregator, defense, site-N or extractor-N.")]

_DEFAULT_NAME = "default"
_DEFAULTS = Trial()
_ATTACK_HELP = (
    f"{', '.join([NO_ATTACK, *ATTACKS])}. "
    "Default: none in simulate, and elsewhere label-flip from three sites on."
)
_DEFENSE_HELP = f"{', '.join(DEFENSES)}. In simulate also oracle, which is told who attacks."
_METRICS = {"accuracy": "Accuracy", "macro_f1": "Macro F1", "rdr": "RDR", "bdr": "BDR"}


def _trial_options(
    rounds: options.Rounds = None,
    attack: Annotated[str | None, typer.Option(metavar="NAME", help=_ATTACK_HELP)] = None,
    attackers: Annotated[
        int | None, typer.Option(min=0, help="How many sites attack, from site-1 on. Default: 40% of them.")
    ] = None,
    defense: Annotated[str, typer.Option(metavar="NAME", help=_DEFENSE_HELP)] = _DEFAULTS.defense,
    partition: Annotated[
        str,
        typer.Option(metavar="iid|dirichlet:A|one-class", help="How the classes are spread over the sites."),
    ] = _DEFAULTS.partition,
    recipe: options.Recipe = _DEFAULTS.recipe,
    baseline: options.Baseline = _DEFAULTS.baseline,
    seed: options.Seed = _DEFAULTS.seed,
) -> dict[str, Any]:
    return {
        "rounds": rounds,
        "attack": attack,
        "attackers": attackers,
        "defense": defense,
        "partition": partition,
        "recipe": recipe,
        "baseline": baseline,
        "seed": seed,
    }


runs_trial = options.option_group("choices", _trial_options)


def _data_choices(data: Sequence[str] | None, reading: ReadOptions) -> dict[str, Any]:
    return {
        "data": data,
        "label_column": reading.label_column,
        "ignore_columns": reading.ignore_columns,
        "passwords": reading.passwords,
    }


@app.command()
@options.reads_data
@runs_trial
def demo(
    reading: ReadOptions,
    choices: dict[str, Any],
    data: TrialData = None,
    folder: Annotated[
        Path,
        typer.Option("--dir", metavar="DIR", file_okay=False, help="For the model, report, keys and logs."),
    ] = Path("fedra-demo"),
    sites: Annotated[
        int, typer.Option(min=1, max=32, help="How many sites. Each is two processes.")
    ] = _DEFAULTS.sites,
    json: options.Json = False,
) -> None:
    """Run a real federation of local processes over mutual TLS. Run again after a crash, it resumes."""
    from fedra.testbed.demo import run_demo

    trial = Trial.for_services(sites=sites, **choices, **_data_choices(data, reading))
    ended = run_demo(folder, trial, say, partial(say_round, rounds=trial.rounds))
    _print_results(ended.results, json)
    if ended.results.released:
        say("The model passed the gate and was signed and released.")
    else:
        say("The gate did not release the model, so it is unsigned.")
    say(f"See what happened: {ended.report}")
    say(f"Scan with it: {shlex.join(ended.scan_command)}")


@app.command()
@options.reads_data
@runs_trial
def simulate(
    reading: ReadOptions,
    choices: dict[str, Any],
    data: options.Data,
    sites: Annotated[
        int, typer.Option(min=1, max=1000, help="How many sites share the data.")
    ] = _DEFAULTS.sites,
    sites_per_round: Annotated[
        int | None, typer.Option(min=1, help="How many of them train in a round. Default: all.")
    ] = None,
    test: Annotated[
        list[str] | None, typer.Option(metavar="DATA", help="Test on this, and split no test rows off DATA.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="MODEL", dir_okay=False, help="Write the model here.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Run a whole federation in one process. An attack or a defence may be your own module:Class."""
    from fedra.learning import model_file
    from fedra.testbed.results import run_simulation

    trial = Trial.chosen(
        sites=sites, sites_per_round=sites_per_round, **choices, **_data_choices(data, reading)
    )
    on_round = partial(say_round, rounds=trial.rounds)
    model, results = run_simulation(trial, test or (), with_alone=not json, say=say, on_round=on_round)
    if save:
        model_file.write(save, model)
        say(f"Wrote {save}")
    _print_results(results, json)


def _print_results(results: Results, json: bool) -> None:
    if json:
        print_json(results.model_dump(mode="json"))
    else:
        _print_metrics(results)
        _print_rejections(results)
    for remark in results.remarks:
        say(remark)


def _print_metrics(results: Results) -> None:
    models: dict[str, Metrics] = {f"{site} alone": metrics for site, metrics in results.alone.items()}
    models["federation"] = results
    print_table(
        ["Model", *_METRICS.values()],
        ([name, *(percent(getattr(metrics, key)) for key in _METRICS)] for name, metrics in models.items()),
        title=f"On {results.test_samples} test samples",
    )
    for kind, share in results.false_alarms.items():
        print(f"False alarms on {kind.upper()}s: {share.count:,} of {share.total:,} ({percent(share.rate)})")
    if results.targeted_passed is not None:
        print(f"Of the samples that the attack aims at, {percent(results.targeted_passed)} pass as benign.")


def _print_rejections(results: Results) -> None:
    rows = []
    for one in site_histories(results.history):
        attacks = one.site in (results.attackers or ())
        if attacks or one.rejected:
            count = f"{len(one.rejected)} of {len(one.verdicts)}"
            reason = "; ".join(one.rejected[-1].reasons) if one.rejected else ""
            rows.append([one.site, "attacker" if attacks else "honest", count, reason])
    if rows:
        print_table(["Site", "Role", "Rejected", "Latest reason"], rows, title="Rejected updates")
    else:
        print("No update was rejected.")


@containers.command()
@options.reads_data
@runs_trial
def up(
    reading: ReadOptions,
    choices: dict[str, Any],
    data: TrialData = None,
    sites: Annotated[
        int, typer.Option(min=1, max=24, help="How many sites. Each is two containers.")
    ] = _DEFAULTS.sites,
    name: Name = _DEFAULT_NAME,
    json: options.Json = False,
) -> None:
    """Make keys and data, and start the containers. The run begins by itself."""
    from fedra.testbed.containers.compose import make_homes

    trial = Trial.for_services(sites=sites, **choices, **_data_choices(data, reading))
    with _engine(name) as engine, TemporaryDirectory() as folder:
        engine.check_free()
        services = make_homes(Path(folder), trial, trial.layout(say))
        engine.up(Path(folder), services)
        follow = f"docker logs --follow {engine.container('aggregator').name}"
    sentence = f"Started {trial.describe()}. Follow it: {follow}"
    done(json, sentence, name=name, services=services, settings=trial.model_dump())


@containers.command()
def status(name: Name = _DEFAULT_NAME, json: options.Json = False) -> None:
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


@containers.command()
def kill(service: Service, name: Name = _DEFAULT_NAME) -> None:
    """End a service at once, as a power cut would."""
    with _engine(name) as engine:
        engine.container(service).kill()


@containers.command()
def pause(service: Service, name: Name = _DEFAULT_NAME) -> None:
    """Freeze a service. Its connections stay open."""
    with _engine(name) as engine:
        engine.container(service).pause()


@containers.command()
def start(service: Service, name: Name = _DEFAULT_NAME) -> None:
    """Bring back a service that was killed or paused."""
    with _engine(name) as engine:
        engine.start(service)


@containers.command()
def cut_off(service: Service, name: Name = _DEFAULT_NAME) -> None:
    """Pull a service's cable: between sites and aggregator, or else its only one."""
    with _engine(name) as engine:
        engine.cut_off(service)


@containers.command()
def reconnect(service: Service, name: Name = _DEFAULT_NAME) -> None:
    """Undo cut-off."""
    with _engine(name) as engine:
        engine.reconnect(service)


@containers.command()
def down(name: Name = _DEFAULT_NAME) -> None:
    """Remove the testbed's containers and networks, with its keys and models."""
    with _engine(name) as engine:
        say(f"Removed {engine.down()} containers.")


def _engine(name: str) -> AbstractContextManager["Engine"]:
    from fedra.testbed.containers.engine import connect

    return connect(name)
