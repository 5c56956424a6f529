"""Face detection, alignment and quality measurement. The detector network is passed in as a function."""

FACE_CROP_SIZE = 112
"""The width and height of an aligned face crop, in pixels."""

MIN_FACE_SIZE = 20
"""In pixels. The embedding of a smaller face is noise."""

MAX_FACE_COUNT = 200
"""Per image. It bounds the time and memory that one image takes."""
