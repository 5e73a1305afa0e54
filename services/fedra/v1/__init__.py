"""Generated from proto/fedra/v1 by `make stubs`."""
