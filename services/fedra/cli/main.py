"""The entry point: it gathers the commands, and turns every failure into a message and exit code 2."""

import importlib
import io
import os
import sys
import traceback
from typing import Annotated

import typer

from fedra import __version__
from fedra.errors import FedraError
from fedra.text import printable

COMMANDS = {
    "testbed": ("demo", "simulate", "testbed"),
    "scan": ("scan", "extract"),
    "models": ("evaluate", "report", "reference"),
    "training": ("train", "baseline"),
    "papers": ("reproduce-dra", "reproduce-fed-lsae"),
    "operator": ("init", "sites", "run", "models", "audit", "backup", "restore"),
    "site": ("join", "doctor", "sent", "import", "samples", "threshold"),
    "services": ("serve", "start-afresh", "identity"),
}
"""The modules of `fedra.cli`, with the commands in each."""

_LEFT_OUT_OF_IMAGES = {"torch": "torch", "sklearn": "scikit-learn", "docker": "docker"}


def build_app(command: str | None = None) -> typer.Typer:
    """The command tree. Given the first argument, only the module with that command is loaded."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_common_options)
    modules = [module for module, commands in COMMANDS.items() if command in commands]
    if command != "--version":
        for module in modules or COMMANDS:
            app.add_typer(importlib.import_module(f"fedra.cli.{module}").app)
    return app


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fedra {__version__}")
        raise typer.Exit


def _common_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train one ransomware detector together, while the files stay at home."""


def main() -> None:
    if sys.platform == "win32":
        print("fedra: Windows is not supported: use WSL 2 or Docker", file=sys.stderr)
        sys.exit(2)
    # Fedra's matrices are small: more threads only fight its own processes for the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale cannot spell must not end a scan
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = _run()
        sys.stdout.flush()
    except OSError:  # a closed pipe or a full disk: the output is not whole
        code = 2
    # Skip the interpreter's teardown: it is slow with torch loaded, and can abort in a library's thread.
    os._exit(code)


def _run() -> int:
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="fedra")
    except SystemExit as end:  # Typer and Rich answer a closed pipe with 1
        return 2 if isinstance(end.__context__, BrokenPipeError) else int(end.code or 0)
    except (FedraError, OSError) as error:
        print(f"fedra: {printable(error)}", file=sys.stderr)
    except Exception as error:  # Python's own exit code, 1, would mean "ransomware found"
        if isinstance(error, ModuleNotFoundError) and error.name in _LEFT_OUT_OF_IMAGES:
            package = _LEFT_OUT_OF_IMAGES[error.name]
            print(f"fedra: this command needs {package}, which is not installed here", file=sys.stderr)
        else:
            traceback.print_exc()
    return 2
