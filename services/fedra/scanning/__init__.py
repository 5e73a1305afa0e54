"""From files and table rows to verdicts."""
