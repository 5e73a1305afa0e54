"""gRPC over mutual TLS: the transport, and one client for each service."""
