"""Text utilities for every layer: label normalisation, message formatting and table output."""
