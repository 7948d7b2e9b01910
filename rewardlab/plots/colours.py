"""One colour scale for rewards, from the Okabe-Ito palette, which colour-blind readers can tell apart."""

from dataclasses import dataclass

import numpy as np

from rewardlab.data import Floats

HIGH = "#0072B2"
LOW = "#D55E00"
GREY = "#8C8C8C"
STRONGEST = 0.6  # opacity; text of either theme stays readable over it


@dataclass(frozen=True)
class Scale:
    """Orange below the middle and blue above, fading into the page in between."""

    low: float
    high: float

    @classmethod
    def of(cls, values: Floats, about_zero: bool = False) -> "Scale":
        """Centred on 0, or on the median if all values have one sign. Outliers saturate."""
        if not len(values):
            return cls(-1.0, 1.0)
        signed = about_zero or values.min() <= 0 <= values.max()
        middle = 0.0 if signed else float(np.median(values))
        distances = np.abs(values - middle)
        reach = float(np.percentile(distances, 98) or distances.max() or 1)
        return cls(middle - reach, middle + reach)

    def css(self, value: float) -> str:
        place = 2 * (value - self.low) / (self.high - self.low) - 1
        red, green, blue = bytes.fromhex((HIGH if place > 0 else LOW)[1:])
        return f"rgba({red},{green},{blue},{STRONGEST * min(abs(place), 1):.2f})"
