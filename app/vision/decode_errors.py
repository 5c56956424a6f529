"""The client errors that all image formats share."""

from app.errors import CorruptImageError, ImageTooLargeError

SUPPORTED_FORMATS_HINT = "Send a JPEG, PNG, WebP, AVIF, HEIC, JPEG XL, TIFF, GIF, BMP, PGM or camera RAW file."


def make_corrupt_image_error(cause: Exception) -> CorruptImageError:
    """Return the error for `cause`, which a codec raised. Codecs report invalid data with many unrelated types."""
    detail = str(cause).strip() or type(cause).__name__
    return CorruptImageError(f"The image is corrupt or cut off ({detail}). Send the complete file.")


def make_corrupt_header_error(format_name: str) -> CorruptImageError:
    """Return the error for a file that has the signature of `format_name` but no valid header."""
    return CorruptImageError(f"The {format_name} file's header is corrupt or cut off. Send the complete file.")


def make_pixel_limit_error(max_pixels: int) -> ImageTooLargeError:
    """Return the error for an image of more than `max_pixels` pixels."""
    return ImageTooLargeError(
        f"The image has more pixels than the limit of {max_pixels / 1e6:g} megapixels. "
        "Scale it down, or raise FIVESIGHT_MAX_PIXELS."
    )
