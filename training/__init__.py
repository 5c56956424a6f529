"""Fits, calibrates and exports the models that the service runs."""
