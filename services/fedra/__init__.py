"""Federated ransomware detection that withstands poisoned updates."""

__version__ = "0.2.0"
