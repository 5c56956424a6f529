"""XMP metadata: the face regions and person keywords that photo managers exchange."""
