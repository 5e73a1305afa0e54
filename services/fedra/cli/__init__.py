"""The `fedra` command."""
