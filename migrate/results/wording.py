"""Formats estimates for people. A lower bound says "at least", and an unknown amount is never shown as zero."""

from collections.abc import Callable

from migrate.assess.figure import Figure, figure
from migrate.formatting import dollar_amount

Amount = Figure | float | None


def _accepting_estimates(format_value: Callable[[float], str]) -> Callable[[Amount], str]:
    def format_amount(amount: Amount) -> str:
        amount = figure(amount)
        if amount.unknown:
            return "unknown"
        return f"at least {format_value(amount.value)}" if amount.at_least else format_value(amount.value)

    return format_amount


money = _accepting_estimates(dollar_amount)


@_accepting_estimates
def number(value: float) -> str:
    for scale, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if value >= scale:
            return f"{value / scale:,.1f} {word}"
    return f"{value:,.0f}" if value >= 10 else f"{round(value, 2):g}"


@_accepting_estimates
def size(count: float) -> str:
    for power, unit in ((5, "PB"), (4, "TB"), (3, "GB"), (2, "MB"), (1, "KB")):
        if (scaled := count / 1024**power) >= 1:
            return f"{scaled:,.0f} {unit}" if scaled >= 100 else f"{scaled:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count:.0f} B"


@_accepting_estimates
def period(seconds: float) -> str:
    for least, length, unit in ((172_800, 86_400, "day"), (5_400, 3_600, "hour"), (90, 60, "minute")):
        if seconds >= least:
            count = seconds / length
            return (f"{count:,.0f}" if count >= 10 else f"{count:.1f}".removesuffix(".0")) + f" {unit}s"
    return "1 second" if 0 < seconds < 1.5 else f"{seconds:.0f} seconds"


def route_freeze(seconds: Figure | None) -> str:
    """The write freeze of a route through the cut-over, where None stands for a route that is not open."""
    if seconds is None:
        return "not available"
    if seconds.at_least:
        return period(seconds)
    return f"about {period(seconds)}" if seconds.value else "none"
