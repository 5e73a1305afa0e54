"""A testbed in containers: under Compose, on the Docker SDK, or as the Helm chart's trial."""
