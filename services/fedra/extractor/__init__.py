"""Hostile bytes to raw fields: containers, the PE parser in its workers, and the service around them."""
