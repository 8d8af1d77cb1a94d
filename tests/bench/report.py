"""Figures as Markdown tables."""

from statistics import median


def table(header, lines):
    for line in [header, ["---"] * len(header), *lines]:
        print("| " + " | ".join(line) + " |")
    print(flush=True)


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values):
    """The median, and the range if there is one."""
    if not values:
        return ""
    low, middle, high = map(number, (min(values), median(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def ratios(numerators, denominators):
    """Round by round, as the machine changes less within a round than between them."""
    return [a / b for a, b in zip(numerators, denominators, strict=False) if b]


def listing(figures):
    """One row for each figure, or for each list of them."""
    rows = {row: each if isinstance(each, list) else [each] for row, each in figures.items()}
    table(["", "Threadkeep"], [[row, spread(values)] for row, values in rows.items()])
