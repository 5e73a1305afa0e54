"""Options that several commands take."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from fedra.data.reader import ReadOptions

Command = Callable[..., None]

DATA_HELP = "A table, JSON lines, a folder with one subfolder per label, or LABEL=PATH."

Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
LabelColumn = Annotated[
    str | None, typer.Option(metavar="NAME", help="The labels' column. Default: family, label or class.")
]
IgnoreColumns = Annotated[
    list[str] | None, typer.Option("--ignore-column", metavar="NAME", help="A column to leave out.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32, help="The seed of all random choices.")]


Rounds = Annotated[
    int | None, typer.Option(min=1, max=10_000, help="How many rounds to train. Default: the recipe's.")
]
Recipe = Annotated[str, typer.Option(metavar="default|dra", help="The encoder, network and training.")]
Baseline = Annotated[
    str, typer.Option(metavar="FILE|none", help="The clean programs that a model of PE files trains against.")
]
Data = Annotated[list[str], typer.Argument(metavar="DATA...", help=DATA_HELP)]
Passwords = Annotated[
    list[str] | None,
    typer.Option("--password", metavar="TEXT", help="A password to try on zips, beside the usual ones."),
]


def _home(whose: str) -> Any:
    return typer.Option(
        "--home", envvar="FEDRA_HOME", metavar="DIR", file_okay=False, help=f"{whose} folder."
    )


OperatorHome = Annotated[Path, _home("The operator's")]
AggregatorHome = Annotated[Path, _home("The aggregator's")]
SiteHome = Annotated[Path, _home("The site's")]
ServiceHome = Annotated[Path, _home("The service's")]
IssuerHome = Annotated[Path, _home("The aggregator's or the site's")]
HERE = Path()


def add_group(app: typer.Typer, name: str, help: str, panel: str | None = None) -> typer.Typer:
    """A command that has commands of its own."""
    group = typer.Typer(no_args_is_help=True)
    app.add_typer(group, name=name, help=help, rich_help_panel=panel)
    return group


def option_group(name: str, build: Callable[..., Any]) -> Callable[[Command], Command]:
    """A decorator that gives a command the options of `build`, and passes what that returns as `name`."""
    shared = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_group(**values: Any) -> None:
            built = build(**{option: values.pop(option) for option in shared})
            command(**values, **{name: built})

        own = [one for one in inspect.signature(command).parameters.values() if one.name != name]
        parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own, *shared.values())]
        with_group.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_group.__annotations__ = {one.name: one.annotation for one in parameters}
        return with_group

    return decorate


def _read_options(
    label_column: LabelColumn = None, ignore_column: IgnoreColumns = None, password: Passwords = None
) -> "ReadOptions":
    from fedra.data.reader import DEFAULT_PASSWORDS, ReadOptions

    return ReadOptions(label_column, tuple(ignore_column or ()), (*(password or ()), *DEFAULT_PASSWORDS))


reads_data = option_group("reading", _read_options)
"""For commands that take DATA."""
