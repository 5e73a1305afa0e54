"""The extractor service: PE bytes to named raw fields."""
