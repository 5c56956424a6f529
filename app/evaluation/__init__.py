"""Measuring and calibrating classifiers. Few-shot models and `training` share it."""
