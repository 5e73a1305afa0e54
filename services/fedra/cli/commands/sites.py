"""`fedra sites`: the operator's view of the members."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fedra.cli import homes, options
from fedra.cli.output import print_json, print_table

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(group, name="sites", help="Invite, list, suspend and revoke sites.", rich_help_panel="Operator")


@group.command()
def invite(
    name: str,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: NAME.invitation; - prints it.")
    ] = None,
    hours: Annotated[float, typer.Option(min=0.0003, max=720, help="How long it can be used.")] = 72,
    home: homes.OperatorHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Make a single-use invitation. It is a secret: whoever has it can join as NAME."""
    from fedra.files import write_atomically
    from fedra.rpc.channel import CALL_SECONDS
    from fedra.v1.operator_pb2 import InviteSiteRequest

    with homes.operator(home).calling() as aggregator:
        request = InviteSiteRequest(name=name, valid_seconds=round(hours * 3600))
        invitation = aggregator.InviteSite(request, timeout=CALL_SECONDS).invitation
    if out == Path("-"):
        print_json({"site": name, "invitation": invitation}) if json else print(invitation)
        return
    out = out or Path(f"{name}.invitation")
    write_atomically(out, f"{invitation}\n".encode(), secret=True)
    homes.done(json, f"Wrote {out}. It works once, within {hours:g} hours.", site=name, file=str(out))


@group.command("list")
def list_sites(home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """List the sites, and why any of them sits out."""
    sites = homes.operator(home).sites()
    if json:
        print_json([homes.plain(site) for site in sites])
    else:
        rows = ((site.name, site.status, site.joined, site.last_seen, site.sitting_out) for site in sites)
        print_table(["Site", "Status", "Joined", "Last seen", "Sitting out"], rows)


@group.command()
def suspend(name: str, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Keep a site out of training. It still gets releases."""
    _set_status(home, name, "suspended", json)


@group.command()
def resume(name: str, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Let a suspended site train again."""
    _set_status(home, name, "active", json)


@group.command()
def revoke(name: str, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Shut a site out from its next call on, and void its unused invitations."""
    _set_status(home, name, "revoked", json)


@group.command()
def history(name: str, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Show the defence's verdicts on a site, round by round."""
    verdicts: list[dict[str, Any]] = [
        {"run": run, "round": record.round} | asdict(record.verdicts[0])
        for run, record in homes.operator(home).rounds(0, site=name)
    ]
    if json:
        print_json(verdicts)
    else:
        rows = (
            (
                v["run"],
                v["round"],
                "accepted" if v["accepted"] else "rejected",
                f"{v['weight']:.3f}",
                "; ".join(v["reasons"]),
            )
            for v in verdicts
        )
        print_table(["Run", "Round", "Verdict", "Weight", "Reasons"], rows)


def _set_status(home: Path, name: str, status: str, json: bool) -> None:
    from fedra.rpc.channel import CALL_SECONDS
    from fedra.v1.operator_pb2 import SetSiteStatusRequest

    with homes.operator(home).calling() as aggregator:
        aggregator.SetSiteStatus(SetSiteStatusRequest(name=name, status=status), timeout=CALL_SECONDS)
    homes.done(json, f"{name} is {status}.", site=name, status=status)
