"""Another path to `kvcliff.secondhand.words`, which programs may import."""

from kvcliff.secondhand.words import CHOICES, verdict_of

__all__ = ["CHOICES", "verdict_of"]
