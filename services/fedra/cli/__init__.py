"""The `fedra` command. Each command parses, calls and prints, and imports its heavy parts when it runs."""
