"""A bundle's own weights, dequantised, as a second model for the oracle. It runs in the oracle's worker."""
