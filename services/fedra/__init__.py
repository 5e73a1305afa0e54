"""Federated ransomware detection that withstands poisoned updates."""
