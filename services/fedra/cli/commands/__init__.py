"""One module per command or group. Each has an `app` and imports its heavy parts only when it runs."""
