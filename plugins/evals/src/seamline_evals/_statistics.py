"""95% intervals that hold up for few samples, and for rates of 0 and 1."""

from math import hypot, sqrt

Z = 1.959964


def wilson(passes: int, samples: int) -> tuple[float, float]:
    middle = (passes + Z**2 / 2) / (samples + Z**2)
    half = Z * sqrt(passes * (samples - passes) / samples + Z**2 / 4) / (samples + Z**2)
    return max(0.0, round(middle - half, 6)), min(1.0, round(middle + half, 6))


def newcombe(before: tuple[int, int], after: tuple[int, int]) -> tuple[float, float]:
    """For the change between two rates, each given as passes and samples: Newcombe's hybrid score interval."""
    old, new = before[0] / before[1], after[0] / after[1]
    (old_low, old_high), (new_low, new_high) = wilson(*before), wilson(*after)
    low, high = new - old - hypot(new - new_low, old_high - old), new - old + hypot(new_high - new, old - old_low)
    return round(low, 6), round(high, 6)
