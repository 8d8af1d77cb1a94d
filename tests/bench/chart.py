"""The comparison with a peer, as bars on a logarithmic scale."""

import re
from html import escape
from math import ceil, log10
from statistics import median

from tests.bench.report import number

_LEFT, _WIDTH, _TOP, _ROW = 370, 400, 56, 26


def svg(peer, leads):
    """`leads` has, for each row, how many times better Threadkeep was in each round."""
    decades = max(ceil(log10(max(map(max, leads.values())))), 1)
    # A row that is worse than the peer's reaches to the left of 1.
    least = min(log10(min(map(min, leads.values()))), 0)
    bottom = _TOP + _ROW * len(leads)

    def x(times):
        return round(_LEFT + _WIDTH * (log10(times) - least) / (decades - least), 1)

    def text(at, y, words, more=""):
        return f'<text x="{at}" y="{y}" {more}>{escape(words)}</text>'

    shapes = [text(16, 28, f"Times better than {peer}", 'font-size="16" font-weight="600"')]
    for times in (2, *(10**power for power in range(decades + 1))):
        shapes.append(f'<path d="M{x(times)} {_TOP - 6}V{bottom}" stroke="#d0d7de"/>')
        shapes.append(text(x(times), bottom + 18, f"{times:,}", 'text-anchor="middle"'))
    for index, (row, rounds) in enumerate(leads.items()):
        y, middle = _TOP + _ROW * index + 10, median(rounds)
        shapes += [
            text(_LEFT - 12, y + 4, re.sub(r" \(\S+\)$", "", row), 'text-anchor="end"'),
            f'<path d="M{x(1)} {y}H{x(middle)}" stroke="#2f6fdb" stroke-width="16"/>',
            f'<path d="M{x(min(rounds))} {y}H{x(max(rounds))}" stroke="#1f2328"/>',
            text(x(max(*rounds, 1)) + 6, y + 4, number(middle), 'font-weight="600"'),
        ]
    size = f"0 0 {_LEFT + _WIDTH + 50} {bottom + 34}"
    style = 'font-family="sans-serif" font-size="13" fill="#1f2328"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{size}" {style}>']
    return "\n".join(
        [*lines, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"]
    )
