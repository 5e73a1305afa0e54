"""Running the `fedra` command."""

import json
import subprocess
import sys

from typer.testing import CliRunner

from fedra.cli.main import build_app

FEDRA = [sys.executable, "-m", "fedra"]


def fedra(*arguments, **options):
    """In a process of its own."""
    command = [*FEDRA, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def fedra_json(*arguments, lines=False):
    """In this process, which is quicker. Fedra's errors are raised."""
    result = CliRunner().invoke(
        build_app(arguments[0]), [*map(str, arguments), "--json"], catch_exceptions=False
    )
    return [json.loads(line) for line in result.stdout.splitlines()] if lines else json.loads(result.stdout)
