"""A service's life: settings, logs, probes, retries, and the database with its migrations."""
