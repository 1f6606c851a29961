"""Scores as text, in whatever unit the rewards have."""

import math

_SMALLEST_DECIMAL = 1e-6


def format_score(score: float, decimals: int = 2, *, grouped: bool = False) -> str:
    """With `decimals` places, or more if two significant digits need them. `grouped` writes 1,000."""
    size = abs(score)
    if 0 < size < _SMALLEST_DECIMAL:
        return f"{score:.1e}"
    if 0 < size < math.inf:
        decimals = max(decimals, 1 - math.floor(math.log10(size)))
    return f"{score:z{',' * grouped}.{decimals}f}"
