"""What runs add to the usage totals."""

from collections.abc import Sequence
from typing import NamedTuple

from threadkeep.agui.events import Json

# No run uses so many. A sum that overflowed its column would keep endings from being stored.
_MOST_TOKENS = 2**32


class Usage(NamedTuple):
    runs: int = 0
    failed_runs: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0
    reasoning_tokens: int = 0
    cached_input_tokens: int = 0

    @classmethod
    def of_run(cls, reported: Sequence[Json], *, has_failed: bool) -> Usage:
        """`reported` is the `usage` of its ending, with an entry for each model."""

        def tokens(count: int) -> int:
            return min(max(count, 0), _MOST_TOKENS)

        def every(key: str) -> int:
            return tokens(sum(each.get(key, 0) for each in reported))

        total = sum(
            each.get("totalTokens", each.get("inputTokens", 0) + each.get("outputTokens", 0))
            for each in reported
        )
        return cls(
            1,
            int(has_failed),
            every("inputTokens"),
            every("outputTokens"),
            tokens(total),
            every("reasoningTokens"),
            every("cachedInputTokens"),
        )

    def plus(self, other: Usage) -> Usage:
        return Usage(*map(sum, zip(self, other, strict=True)))
