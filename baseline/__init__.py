"""Building the clean baseline: feature records of harmless public Windows programs."""
