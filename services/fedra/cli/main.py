"""The entry point: it gathers the commands, and turns every failure into a message and exit code 2."""

import importlib
import io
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
    except Exception:  # Python's own exit code, 1, would mean "ransomware found"
        traceback.print_exc()
    return 2
