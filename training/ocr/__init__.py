"""Synthetic data, networks and training for the character detector and the number recognizer."""
