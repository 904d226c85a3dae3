"""Another path to `kvcliff.secondhand.degenerate`, which programs may import."""

from kvcliff.secondhand.degenerate import symptom_of_ids, symptom_of_text

__all__ = ["symptom_of_ids", "symptom_of_text"]
