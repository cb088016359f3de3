"""What a header may claim. Readers check it before they allocate anything for the voxels."""

from __future__ import annotations

from adaslic.errors import InputError

# The most bytes that one byte of a file can unpack to.
RAW = 1
RUN_LENGTH = 64
DEFLATE = 1032
ANY_CODEC = 1 << 20  # JPEG 2000, JPEG-LS and zstd have no bound, and come near this only on a blank image

MOST_PLANES = 10**6


def check_length(name: object, claimed: int, most: int) -> None:
    """Refuse a header that claims more bytes than the `most` that its file could hold."""
    if claimed > most:
        raise InputError(
            f"{name} is too short for the {claimed:,} bytes that its header claims: "
            "it is truncated or damaged."
        )


def check_memory(name: object, claimed: int) -> None:
    """Refuse a file that is loaded whole, if this machine could never hold it."""
    import psutil

    if claimed > psutil.virtual_memory().total:
        raise InputError(
            f"{name} claims {claimed:,} bytes, which is more than this machine's memory: it is damaged, or "
            "needs a larger machine."
        )


def check_planes(name: object, count: int, most: int = MOST_PLANES) -> None:
    if count > most:
        raise InputError(f"{name} claims {count:,} planes, and the limit is {most:,}: its header is damaged.")
