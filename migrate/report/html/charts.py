"""The geometry of the page's charts, in percent of their width and height."""

from dataclasses import dataclass
from math import ceil

from migrate.assess.sampling.summary import Bin, Sizes
from migrate.keyspaces.sizing import WRITE_UNIT_BYTES

_MOST_LABELS = 6
_LEAST_HEIGHT = 2  # so that one huge row among thousands can still be seen


@dataclass(frozen=True)
class Bar:
    bin: Bin
    x: float
    width: float
    height: float
    labelled: bool

    @property
    def takes_several_units(self) -> bool:
        return self.bin.above >= WRITE_UNIT_BYTES


def share(part: float, whole: float) -> float:
    return round(100 * part / whole, 2) if whole else 0


def histogram(sizes: Sizes) -> list[Bar]:
    bins = list(sizes.histogram)
    while 0 < len(bins) < _MOST_LABELS:  # an axis with one mark says nothing of scale
        bins.append(Bin(bins[-1].up_to, bins[-1].up_to * 2, 0))
    tallest, places = max((each.rows for each in bins), default=0), len(bins)
    return [
        Bar(
            each,
            x=share(place + 0.06, places),
            width=share(0.88, places),
            height=max(share(each.rows, tallest), _LEAST_HEIGHT) if each.rows else 0,
            labelled=place % ceil(places / _MOST_LABELS) == 0,
        )
        for place, each in enumerate(bins)
    ]
