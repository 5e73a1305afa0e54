"""A site's encrypted store: records, the samples made of them, and the migrations between its formats."""
