"""A Bloom filter of terms. About one thread in 200 passes for a term that it does not have.

Only seven bits of each byte are used, since SQLite reads a byte's value only as a character's.
"""

from collections.abc import Collection

from threadkeep.limits import MIB

_BITS = 7
_MIXERS = (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F)
# A new sieve has a fifth of its bits set, and is made anew once that has come to this share.
_BYTES_A_TERM, _FULL = 2.6, 0.3
_LEAST_BYTES, _MOST_BYTES = 128, MIB


def probes(term: int) -> list[tuple[int, int]]:
    """Its bits: each as a number whose remainder by a sieve's length is the byte, and a mask."""
    return [
        ((mixed := term * mixer >> 16) >> 8 & 0x7FFFFFFF, 1 << mixed % _BITS) for mixer in _MIXERS
    ]


def made_of(terms: Collection[int]) -> bytes:
    size = min(max(round(len(terms) * _BYTES_A_TERM), _LEAST_BYTES), _MOST_BYTES)
    return with_terms(bytes(size), terms)


def with_terms(sieve: bytes, terms: Collection[int]) -> bytes:
    filled, size = bytearray(sieve), len(sieve)
    for term in terms:
        for place, mask in probes(term):
            filled[place % size] |= mask
    return bytes(filled)


def is_outgrown(sieve: bytes) -> bool:
    is_full = int.from_bytes(sieve).bit_count() > _FULL * _BITS * len(sieve)
    return is_full and len(sieve) < _MOST_BYTES
