"""Tell air and padding from tissue by intensity alone, so that how much there is of them does not matter."""

from typing import Any, NamedTuple

import numpy as np

_LEAST_SHARE = 0.03  # of the samples, for there to be padding or air
_SAME = 0.1  # grey levels, from padding that has the tone of some tissue
_SEEPAGE = 4  # grey levels that smoothing adds to the edge of darker or brighter padding
_SPANS = (25, 10, 5)  # grey levels; the shorter ones find air beside lungs or a couch
_BRIGHTEST = 40
_NARROWEST = 2  # grey levels
_SPREADS = 4  # standard deviations, from the peak to the top of air's band
_PEAK = 3  # times as many samples in air's band as in the next one


class Air(NamedTuple):
    paddings: np.ndarray  # (value, channel)
    limits: np.ndarray  # air is at most this bright in every channel

    @classmethod
    def none(cls, channels: int) -> "Air":
        return cls(np.empty((0, channels)), np.full(channels, -np.inf))

    @classmethod
    def of(cls, samples: np.ndarray) -> "Air":
        """From a smoothed image's (sample, channel) values on the 0..255 scale, in C order.

        Padding is a common constant that is first, last or darkest. Air is a narrow peak at the dark end
        of the rest; lungs and dark muscle vary more, and fade into brighter tissue.
        """
        ends = samples[[0, -1, int(samples.sum(axis=1).argmin())]]
        common = [(samples == end).all(axis=1).mean() > max(_LEAST_SHARE, 2 / len(samples)) for end in ends]
        padding = cls.none(samples.shape[1])._replace(paddings=np.unique(ends[common], axis=0))
        rest = samples[~padding.holds(samples)]
        peaks = (_peak(rest, span) for span in _SPANS if rest.size)
        return next((padding._replace(limits=limits) for limits in peaks if limits is not None), padding)

    def holds(self, means: np.ndarray) -> np.ndarray:
        """Which rows of a (region, channel) table are air or padding."""
        found: Any = (means <= self.limits).all(axis=1)
        for padding in self.paddings:
            extreme = (padding < _SEEPAGE) | (padding > 255 - _SEEPAGE)
            found |= (abs(means - padding) <= np.where(extreme, _SEEPAGE, _SAME)).all(axis=1)
        return found


def _peak(samples: np.ndarray, span: float) -> np.ndarray | None:
    """The top of a narrow peak that lies within `span` of the darkest samples, if there is one."""
    dark = samples[(samples <= np.quantile(samples, _LEAST_SHARE, axis=0) + span).all(axis=1)]
    if not dark.size:
        return None
    level = np.median(dark, axis=0)
    band = np.maximum(_SPREADS * 1.4826 * np.median(abs(dark - level), axis=0), _NARROWEST)
    inside, near = ((samples <= level + n * band).all(axis=1).sum() for n in (1, 2))
    narrow = (band < span / 2).all() and _PEAK * (near - inside) < inside
    # Without something brighter, the peak is the subject itself.
    return level + band if narrow and (level < _BRIGHTEST).all() and near < len(samples) else None
