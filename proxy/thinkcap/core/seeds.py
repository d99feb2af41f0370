"""Seeds, in the range that every engine takes."""

import zlib

RANDOM_SEED = 2**32 - 1
"""This one asks llama.cpp for a random seed, so real seeds are below it."""


def in_range(seed: int) -> int:
    return seed % RANDOM_SEED


def derived(seed: int, purpose: object) -> int:
    """Another seed that depends only on these two. Stored results of `tune` rely on it."""
    return zlib.crc32(f"{seed} {purpose}".encode()) >> 1
