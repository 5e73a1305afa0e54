"""The entry point: it gathers the commands, and turns every failure into a message and exit code 2."""

import importlib
import os
import pkgutil
import sys
import traceback

import typer

from fedra.cli import commands
from fedra.errors import FedraError
from fedra.text import printable


def build_app(only: str | None = None) -> typer.Typer:
    """The command tree. Given the name of a module in `commands`, only that one is loaded."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Train one ransomware detector together, while the files stay at home.")(lambda: None)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [only] if only in names else names:
        app.add_typer(importlib.import_module(f"{commands.__name__}.{name}").app)
    return app


def main() -> None:
    # Fedra's matrices are small: more threads only fight its own processes for the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="fedra")
    except (FedraError, OSError) as error:
        print(f"fedra: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except Exception:  # Python's own exit code, 1, would mean "ransomware found"
        traceback.print_exc()
        sys.exit(2)
