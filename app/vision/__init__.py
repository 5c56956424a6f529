"""Pure functions from bytes to upright pixels, and from pixels to model input."""
