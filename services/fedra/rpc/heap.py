"""For processes that files pass through."""


def keep_buffers() -> None:
    """Make glibc keep freed buffers of a message's size, or each megabyte costs a thousand page faults.

    It keeps up to twice the largest block that was ever freed: see M_MMAP_THRESHOLD in mallopt(3).
    """
    bytes(8 << 20)
