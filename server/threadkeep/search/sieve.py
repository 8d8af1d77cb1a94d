"""A Bloom filter of terms. About one thread in 200 passes for a term that it does not have.

Only seven bits of each byte are used, since SQLite reads a byte's value only as a character's.
"""

from collections.abc import Collection

from threadkeep.limits import MIB

_BITS = 7
# A term is a hash already, so its quotients are as good as four.
_DIVISORS = (1, 11, 101, 499)
# A new sieve has a fifth of its bits set, and is made anew once that has come to this share.
_BYTES_A_TERM, _FULL = 2.6, 0.3
_LEAST_BYTES, _MOST_BYTES = 128, MIB


def probes(term: int) -> list[tuple[int, int]]:
    """Its bits: each as a number whose remainder by a sieve's length is the byte, and a mask."""
    return [(term // each // _BITS, 1 << term // each % _BITS) for each in _DIVISORS]


def made_of(terms: Collection[int]) -> bytes:
    size = min(max(round(len(terms) * _BYTES_A_TERM), _LEAST_BYTES), _MOST_BYTES)
    return with_terms(bytes(size), terms)


def with_terms(sieve: bytes, terms: Collection[int]) -> bytes:
    """It works on a byte for each bit, which takes a third of the time."""
    bits = bytearray(count := len(sieve) * _BITS)
    for divisor in _DIVISORS:
        for term in terms:
            bits[term // divisor % count] = 1
    added = sum(int.from_bytes(bits[bit::_BITS]) << bit for bit in range(_BITS))
    return (int.from_bytes(sieve) | added).to_bytes(len(sieve))


def is_outgrown(sieve: bytes) -> bool:
    is_full = int.from_bytes(sieve).bit_count() > _FULL * _BITS * len(sieve)
    return is_full and len(sieve) < _MOST_BYTES
