"""Optical character recognition for handwritten and printed numbers."""
