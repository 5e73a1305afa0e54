"""What the services share: servers, channels, settings, logs and metrics."""
