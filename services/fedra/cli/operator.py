"""The operator's commands: `init`, `sites`, `run`, `models`, `audit`, `backup` and `restore`."""

from dataclasses import asdict
from json import dumps, loads
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedra.cli import options
from fedra.cli.output import done, percent, plain, print_json, print_table, say, say_round
from fedra.files import write_atomically
from fedra.text import printable

if TYPE_CHECKING:
    from fedra.learning.rounds import RoundRecord
    from fedra.rpc.operator_client import OperatorClient
    from fedra.v1.operator_pb2 import Run

app = typer.Typer()
sites = options.add_group(app, "sites", "Invite, list, suspend and revoke sites.", "Operator")
runs = options.add_group(app, "run", "Start, watch and stop training.", "Operator")
models = options.add_group(app, "models", "List, release, export and roll back models.", "Operator")
audit = options.add_group(app, "audit", "Read and verify the audit log.", "Operator")

RunId = Annotated[
    int, typer.Argument(metavar="[RUN]", min=0, max=2**31, help="Default: the latest.", show_default=False)
]
Version = Annotated[int, typer.Argument(min=1, max=2**31)]
File = Annotated[Path, typer.Argument(dir_okay=False)]


def _connect(home: Path) -> "OperatorClient":
    from fedra.rpc.operator_client import OperatorClient

    return OperatorClient.connect(home)


@app.command(rich_help_panel="Operator")
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False, help="Where to put the keys.")],
    name: Annotated[str, typer.Option(help="The federation's name.")],
    address: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where sites will reach the aggregator.")],
    json: options.Json = False,
) -> None:
    """Set up an operator: folders for the root key, the aggregator, the defense service and yourself."""
    from fedra.aggregator.setup import create_federation

    homes = {party: str(home) for party, home in create_federation(folder, name, address).items()}
    done(json, f"Set up {name} in {folder}. Move {homes['root']} offline: no service needs it.", **homes)


@sites.command()
def invite(
    name: str,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: NAME.invitation; - prints it.")
    ] = None,
    hours: Annotated[float, typer.Option(min=0.0003, max=720, help="How long it can be used.")] = 72,
    home: options.OperatorHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Make a single-use invitation. It is a secret: whoever has it can join as NAME."""
    invitation = _connect(home).invite(name, round(hours * 3600))
    if out != Path("-"):
        out = out or Path(f"{name}.invitation")
        write_atomically(out, f"{invitation}\n".encode(), secret=True)
        done(json, f"Wrote {out}. It works once, within {hours:g} hours.", site=name, file=str(out))
    elif json:
        print_json({"site": name, "invitation": invitation})
    else:
        print(invitation)


@sites.command("list")
def list_sites(home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """List the sites, and why any of them sits out."""
    members = _connect(home).sites()
    if json:
        print_json([plain(site) for site in members])
        return
    rows = ((site.name, site.status, site.joined, site.last_seen, site.sitting_out) for site in members)
    print_table(["Site", "Status", "Joined", "Last seen", "Sitting out"], rows)
    for site in members:
        if site.damaged_records:
            say(f"{site.name} leaves out {site.damaged_records:,} damaged records: it should run `doctor`.")


@sites.command()
def suspend(name: str, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Keep a site out of training. It still gets releases."""
    _set_status(home, name, "suspended", json)


@sites.command()
def resume(name: str, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Let a suspended site train again."""
    _set_status(home, name, "active", json)


@sites.command()
def revoke(name: str, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Shut a site out from its next call on, and void its unused invitations."""
    _set_status(home, name, "revoked", json)


@sites.command()
def history(name: str, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Show the defence's verdicts on a site, round by round."""
    verdicts = [
        (run, record.round, record.verdicts[0]) for run, record in _connect(home).rounds(0, site=name)
    ]
    if json:
        print_json([{"run": run, "round": number} | asdict(verdict) for run, number, verdict in verdicts])
        return
    rows = []
    for run, number, verdict in verdicts:
        outcome = "accepted" if verdict.accepted else "rejected"
        rows.append((run, number, outcome, f"{verdict.weight:.3f}", "; ".join(verdict.reasons)))
    print_table(["Run", "Round", "Verdict", "Weight", "Reasons"], rows)


def _set_status(home: Path, name: str, status: str, json: bool) -> None:
    _connect(home).set_site_status(name, status)
    done(json, f"{name} is {status}.", site=name, status=status)


@runs.command()
def start(
    rounds: options.Rounds = None,
    sites_per_round: Annotated[int | None, typer.Option(help="Default: all.")] = None,
    quorum: Annotated[
        int | None, typer.Option(help="The fewest answers per round. Default: a majority, at least 2.")
    ] = None,
    deadline: Annotated[float, typer.Option(help="Seconds that a round waits for slow sites.")] = 600,
    recipe: options.Recipe = "default",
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
    home: options.OperatorHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Start a run. It goes on in the aggregator, also across restarts."""
    from fedra.data.class_lists import read_classes
    from fedra.data.labels import BENIGN
    from fedra.learning.recipes import RunSettings

    listed = read_classes(classes) if classes else None
    if listed:
        clean = [name for name in (BENIGN, *listed.aliases) if listed.resolve(name) == BENIGN]
        say(f"Clean: {', '.join(clean)}. Ransomware: {', '.join(listed.families)}.")
    chosen = {
        "rounds": rounds, "sites_per_round": sites_per_round, "quorum": quorum, "deadline": deadline,
        "recipe": recipe, "epochs": epochs, "hidden": hidden, "fields": field, "start_from": start_from,
        "seed": seed, "classes": listed.model_dump() if listed else None,
    }  # fmt: skip
    given = {name: value for name, value in chosen.items() if value is not None}
    _show_run(_connect(home).start_run(RunSettings.parse(dumps(given))), json)


@runs.command()
def status(run: RunId = 0, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Show where a run stands, and what it waits for."""
    _show_run(_connect(home).run(run), json)


@runs.command()
def watch(run: RunId = 0, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Follow a run, and exit 2 unless it finishes. With --json: a line per round, then the run."""
    from fedra.rpc.messages import RunState

    def on_round(record: "RoundRecord", current: "Run") -> None:
        if json:
            print_json(asdict(record))
        else:
            say_round(record, current.rounds)

    ended = _connect(home).watch(run, on_round, lambda message, _: say(message))
    _show_run(ended, json)
    raise typer.Exit(0 if ended.state == RunState.FINISHED else 2)


@runs.command()
def stop(home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """End the running run for good. It makes no model."""
    _show_run(_connect(home).stop_run(), json)


def _show_run(run: "Run", json: bool) -> None:
    progress = f"{run.committed_rounds} of {run.rounds} rounds, quorum {run.quorum}, defence {run.defense}"
    sentence = f"Run {run.id} is {run.state}: {progress}"
    if run.model_version:
        sentence += f"; it made model {run.model_version}"
    elif run.remark:
        sentence += f"; {run.remark}"
    elif run.awaited:
        sentence += f"; it awaits {', '.join(run.awaited)}"
    done(json, sentence, **plain(run))


@models.command("list")
def list_models(home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """List the models, with the sites' figures and the gate's."""
    listed = _connect(home).models()
    if json:
        print_json([plain(model) for model in listed])
        return
    rows = []
    for model in listed:
        rates = [
            percent(figures.get(name))
            for figures in (model.figures, model.gate.figures)
            for name in ("rdr", "bdr")
        ]
        rows.append((model.version, model.run, model.status, *rates, "; ".join(model.gate.reasons)))
    print_table(
        ["Version", "Run", "Status", "Sites' RDR", "Sites' BDR", "Gate's RDR", "Gate's BDR", "Gate"], rows
    )


@models.command()
def approve(version: Version, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Sign and release a model that passed the gate."""
    _connect(home).approve(version)
    done(json, f"Released model {version}.", current=version)


@models.command()
def rollback(version: Version, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Have the sites go back to an earlier release."""
    _connect(home).roll_back(version)
    done(json, f"Model {version} is current again.", current=version)


@models.command()
def export(
    file: Annotated[Path, typer.Argument(dir_okay=False)],
    version: Annotated[
        int | None, typer.Option(min=1, max=2**31, help="Default: the current release.")
    ] = None,
    home: options.OperatorHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Write a model file. Only a release is signed."""
    from fedra.learning import model_file

    content = _connect(home).export(version or 0)
    exported = model_file.parse(content)
    write_atomically(file, content)
    version, signed = exported.model.version, bool(exported.signature)
    sentence = f"Wrote model {version} to {file}, {'signed' if signed else 'unsigned'}."
    done(json, sentence, version=version, file=str(file), signed=signed)


@audit.command()
def show(home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Print the log, one entry per line."""
    for text, digest in _connect(home).audit_log():
        entry = loads(text)
        if json:
            print_json(entry | {"hash": digest})
        else:
            start = [entry.pop(name) for name in ("number", "time", "event")]
            print(*map(printable, [*start, *(f"{name}={value}" for name, value in entry.items())]))


@audit.command()
def verify(
    head: Annotated[
        str | None, typer.Option(metavar="HASH", help="A head noted earlier, which must be there.")
    ] = None,
    home: options.OperatorHome = options.HERE,
    json: options.Json = False,
) -> None:
    """Check the hash chain. Note its head elsewhere: only that shows a log cut short or rewritten whole."""
    from fedra.aggregator.audit import verify as verify_log

    entries, last = verify_log(_connect(home).audit_log(), head and head.strip().lower())
    done(json, f"The log's {entries} entries are intact. Its head is {last}", entries=entries, head=last)


@app.command(rich_help_panel="Operator")
def backup(file: File, home: options.OperatorHome = options.HERE, json: options.Json = False) -> None:
    """Copy the running aggregator's database: sites, runs, models and the audit log, but no key."""
    from fedra.aggregator.backup import save_backup

    save_backup(file, _connect(home).download_database)
    done(json, f"Wrote and verified {file}.", file=str(file), bytes=file.stat().st_size)


@app.command(rich_help_panel="Operator")
def restore(file: File, home: options.AggregatorHome, json: options.Json = False) -> None:
    """Check a backup and make it the stopped aggregator's database. The old one is kept beside it."""
    from fedra.aggregator import backup

    kept = backup.restore(file, home)
    sentence = f"Restored {file}. Revoke again whoever was revoked since."
    if kept:
        sentence += f" The old database is in {kept}."
    done(json, sentence, kept=kept and str(kept))
