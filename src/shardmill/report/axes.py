"""Where an axis has its ticks, and how numbers are spelt on it."""

import math

from shardmill.report.svg import LETTER_WIDTH

Ticks = list[tuple[float, str]]

SCIENTIFIC_FROM = 1e12


def spelt(value: float, precision: float) -> str:
    """With as many digits as tell apart two values that are `precision` apart."""
    last_digit = math.floor(math.log10(precision) + 1e-9)
    if value and (abs(value) >= SCIENTIFIC_FROM or abs(value) < 1e-4):
        return f"{value:.{min(15, max(1, math.floor(math.log10(abs(value))) - last_digit + 1))}g}".replace("-", "−")
    return f"{round(value, -last_digit) + 0.0:,.{min(12, max(0, -last_digit))}f}".replace("-", "−")


def compact(value: float) -> str:
    for size, suffix in (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if value >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.3g}".replace("-", "−")


def round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10 and so on that is no less."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)


def linear_ticks(low: float, high: float, pixels: float, least_step: float = 0) -> Ticks:
    """As many round values as there is room to spell."""
    step = round_step(max((high - low) / 8, least_step))
    ticks: Ticks = []
    while True:
        values = [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
        if ticks and len(values) < 2:
            # One tick gives no scale.
            return [ticks[0], ticks[-1]]
        ticks = [(value, spelt(value, step)) for value in values]
        if len(ticks) < 3 or max(len(label) + 2 for _, label in ticks) * LETTER_WIDTH <= pixels * step / (high - low):
            return ticks
        step = round_step(1.5 * step)


def log2_ticks(low: float, high: float, pixels: float) -> Ticks:
    """Round values, at their log2. A narrow range has too few powers of ten, and takes even steps."""
    if high - low < 3:
        return [(math.log2(value), label) for value, label in linear_ticks(2**low, 2**high, pixels / 2)]
    first, last = math.floor(low * math.log10(2)), math.ceil(high * math.log10(2))
    factors = (1, 2, 5) if high - low < 9 else (1, 3) if high - low < 13 else (1,)
    powers = range(first, last + 1, math.ceil((last - first) / 8))
    values = [factor * 10.0**power for power in powers for factor in factors]
    return [(math.log2(value), compact(value)) for value in values if low <= math.log2(value) <= high]
