"""gRPC's options, in one place because those of clients and servers must fit each other."""

Options = list[tuple[str, int | str]]

MAX_MESSAGE_BYTES = 4 << 20
_PING_INTERVAL_MS = 45_000  # clouds drop idle connections after as little as four minutes

_BOTH: Options = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # A fixed window. Left to itself, gRPC widens it until it buffers whole models for a busy reader.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", MAX_MESSAGE_BYTES),
    ("grpc.http2.max_frame_size", 1 << 20),
    ("grpc.keepalive_time_ms", _PING_INTERVAL_MS),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]

SERVER: Options = [
    *_BOTH,
    ("grpc.so_reuseport", 0),  # a second server on the port must fail, not share it
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_INTERVAL_MS // 3),  # or GOAWAY too_many_pings
]

REPLICATED_SERVER: Options = [
    *SERVER,
    ("grpc.max_connection_age_ms", 30_000),  # clients look for new replicas only when they reconnect
]

CLIENT: Options = [
    *_BOTH,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 5_000),
    ("grpc.use_local_subchannel_pool", 1),  # a rebuilt channel must not inherit the old connection
    ("grpc.lb_policy_name", "round_robin"),  # the default sends every call to one replica
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
]


def proxied(proxy: str | None) -> Options:
    """Through this HTTP CONNECT proxy or through none, whatever the environment says."""
    return [("grpc.http_proxy", proxy)] if proxy else [("grpc.enable_http_proxy", 0)]
