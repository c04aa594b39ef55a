"""Where the marks of a line chart go. The template draws them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 460, 220
LEFT, RIGHT, TOP, BOTTOM = 44, WIDTH - 18, 10, HEIGHT - 40

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    lines: dict[str, list[tuple[float, float, str]]]  # Each point's place, and its values as text.
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def line_chart(series: Mapping[str, Points]) -> Chart:
    xs, ys = ([point[axis] for line in series.values() for point in line] for axis in (0, 1))
    x_low, x_high = (min(xs), max(xs)) if len(set(xs)) > 1 else (xs[0] - 1, xs[0] + 1)
    x_step, y_step = max(_step(x_high - x_low), 1), _step(max(ys) - min(ys))
    y_low = math.floor(min(ys) / y_step) * y_step
    y_high = max(math.ceil(max(ys) / y_step) * y_step, y_low + y_step)

    def across(x: float) -> float:
        return round(LEFT + (x - x_low) / (x_high - x_low) * (RIGHT - LEFT), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (y - y_low) / (y_high - y_low) * (BOTTOM - TOP), 1)

    return Chart(
        {
            name: [(across(x), up(y), f"{x:g}: {y:.4g}") for x, y in points]
            for name, points in series.items()
        },
        {f"{x:,.0f}": across(x) for x in _multiples(x_step, x_low, x_high)},
        {f"{y:g}": up(y) for y in _multiples(y_step, y_low, y_high)},
    )


def _step(extent: float) -> float:
    """Choose 1, 2 or 5 times a power of ten, for about five ticks."""
    rough = max(extent / 6, 0.01)
    power = 10.0 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)


def _multiples(step: float, low: float, high: float) -> list[float]:
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [count * step for count in range(first, last + 1)]
