"""Samples and where they come from: the schema, records, labels, tables, and the reader of DATA."""
