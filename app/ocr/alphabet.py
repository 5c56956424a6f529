"""The recognizer's input geometry and output classes."""

LINE_IMAGE_HEIGHT = 40
"""The height in pixels of the recognizer's input, a rectified image of one text line."""
DIGIT_HEIGHT = 23
"""The nominal height in pixels of a digit in a line image."""
FRAME_WIDTH = 4
"""The recognizer outputs one frame of class probabilities per `FRAME_WIDTH` pixels of the line image."""

BLANK = "_"
"""The CTC blank."""
LETTER = "a"
"""The single class for all letters and unknown symbols."""
CURRENCY = "$"
"""The single class for currency symbols and the letters of currency codes."""
ILLEGIBLE = "?"
"""The class for a numeral that has no value: a crossed-out digit, or a digit of another script."""
DIGITS = "0123456789"
SIGNS = ".,/-:+×=()%"
NUMERALS = DIGITS + ILLEGIBLE
ALPHABET = BLANK + DIGITS + SIGNS + " " + LETTER + CURRENCY + ILLEGIBLE
"""A stored model may have only a prefix of these classes, so a new class must be appended."""
DIGIT_CLASSES = [ALPHABET.index(digit) for digit in DIGITS]
