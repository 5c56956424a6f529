"""Pre-processing for the single-digit classifiers. The entry point is `normalize.normalize_digit`."""
