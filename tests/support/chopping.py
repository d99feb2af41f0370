"""Cuts a stream into pieces."""


def chopped(whole, size):
    return [whole[n : n + size] for n in range(0, len(whole), size)]
