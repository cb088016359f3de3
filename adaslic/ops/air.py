"""Tell air and padding from tissue by intensity alone, so that how much there is of them does not matter."""

from typing import NamedTuple

import numpy as np

_LEAST_SHARE = 0.03  # of the samples, for there to be padding or air
_SAME = 0.1  # grey levels
_DARK = 25  # grey levels above the darkest, within which air must peak
_NARROWEST = 2  # grey levels
_SPREADS = 4
_PEAK = 5  # times as many samples in air's band as in the next one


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
        of the rest; dark tissue has no such peak, but fades into brighter tissue.
        """
        ends = samples[[0, -1, int(samples.sum(axis=1).argmin())]]
        common = [(samples == end).all(axis=1).mean() > max(_LEAST_SHARE, 2 / len(samples)) for end in ends]
        padding = cls.none(samples.shape[1])._replace(paddings=np.unique(ends[common], axis=0))
        rest = samples[~padding.holds(samples)]
        if not rest.size:
            return padding
        dark = rest[(rest <= np.quantile(rest, _LEAST_SHARE, axis=0) + _DARK).all(axis=1)]
        if not dark.size:
            return padding
        level = np.median(dark, axis=0)
        band = np.maximum(_SPREADS * 1.4826 * np.median(abs(dark - level), axis=0), _NARROWEST)
        inside, near = ((rest <= level + n * band).all(axis=1).sum() for n in (1, 2))
        # Without something brighter the peak is the subject itself, such as a noisy, uniform object.
        peaks = _PEAK * (near - inside) < inside and near < len(rest) and (band < _DARK).all()
        lowest = (level <= _DARK * 1.5).all()
        return padding._replace(limits=level + band) if peaks and lowest else padding

    def holds(self, means: np.ndarray) -> np.ndarray:
        """Which rows of a (region, channel) table are air or padding."""
        found = (means <= self.limits).all(axis=1)
        for padding in self.paddings:
            found |= (abs(means - padding) <= _SAME).all(axis=1)
        return found
