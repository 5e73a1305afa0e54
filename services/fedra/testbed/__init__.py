"""Synthetic files, attacks, simulation and local federations. No service imports this package."""
