"""`fedra models`: the registry of finished models."""

from pathlib import Path
from typing import Annotated

import typer

from fedra.cli import homes, options
from fedra.cli.output import percent, print_json, print_table

app, group = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(
    group, name="models", help="List, release, export and roll back models.", rich_help_panel="Operator"
)

Version = Annotated[int, typer.Argument(min=1, max=2**31)]


@group.command("list")
def list_models(home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """List the models, with the sites' figures and the gate's."""
    models = homes.operator(home).models()
    if json:
        print_json([homes.plain(model) for model in models])
        return
    rows = (
        (
            *(model.version, model.run, model.status),
            *(
                percent(figures.get(name))
                for figures in (model.figures, model.gate.figures)
                for name in ("rdr", "bdr")
            ),
            "; ".join(model.gate.reasons),
        )
        for model in models
    )
    print_table(
        ["Version", "Run", "Status", "Sites' RDR", "Sites' BDR", "Gate's RDR", "Gate's BDR", "Gate"], rows
    )


@group.command()
def approve(version: Version, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Sign and release a model that passed the gate."""
    from fedra.rpc.channel import CALL_SECONDS
    from fedra.v1.operator_pb2 import ApproveModelRequest

    with homes.operator(home).calling() as aggregator:
        aggregator.ApproveModel(ApproveModelRequest(version=version), timeout=CALL_SECONDS)
    homes.done(json, f"Released model {version}.", current=version)


@group.command()
def rollback(version: Version, home: homes.OperatorHome = homes.HERE, json: options.Json = False) -> None:
    """Have the sites go back to an earlier release."""
    from fedra.rpc.channel import CALL_SECONDS
    from fedra.v1.operator_pb2 import RollBackRequest

    with homes.operator(home).calling() as aggregator:
        aggregator.RollBack(RollBackRequest(version=version), timeout=CALL_SECONDS)
    homes.done(json, f"Model {version} is current again.", current=version)


@group.command()
def export(
    file: Annotated[Path, typer.Argument(dir_okay=False)],
    version: Annotated[
        int | None, typer.Option(min=1, max=2**31, help="Default: the current release.")
    ] = None,
    home: homes.OperatorHome = homes.HERE,
    json: options.Json = False,
) -> None:
    """Write a model file. Only a release is signed."""
    from fedra.files import write_atomically
    from fedra.learning import model_file

    content = homes.operator(home).export(version or 0)
    exported = model_file.parse(content)
    write_atomically(file, content)
    version, signed = exported.model.version, bool(exported.signature)
    sentence = f"Wrote model {version} to {file}, {'signed' if signed else 'unsigned'}."
    homes.done(json, sentence, version=version, file=str(file), signed=signed)
