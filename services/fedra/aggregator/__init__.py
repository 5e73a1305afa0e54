"""The aggregator service: membership, rounds, releases and the audit log."""
