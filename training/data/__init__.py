"""Labelled images: public data sets, users' directories and synthetic handwriting."""
