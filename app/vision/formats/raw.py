"""Camera RAW files. The image is the embedded preview, or the developed sensor data if there is only a thumbnail."""

from PIL.ExifTags import Base as Tag

from app.vision.formats import pillow, tiff
from app.vision.formats.header import ImageHeader
from app.vision.formats.sandboxed import make_sandboxed_header, run_decoder
from app.vision.memory import LARGE_JOB_BYTES
from app.vision.sandbox import raw

_COLOR_FILTER_ARRAY = 32803  # a PhotometricInterpretation
_THUMBNAIL_FLAG = 1  # in NewSubfileType
_HEADER_BYTES_PER_FILE_BYTE = 2
_DEVELOPMENT_BYTES_PER_PIXEL = 40  # four 16-bit photosites, LibRaw's working image, and the output


def is_raw_tiff(data: bytes) -> bool:
    """Return whether the TIFF file `data` is a RAW file, such as a DNG, NEF, ARW or PEF.

    The first frame of such a file is a thumbnail or the undeveloped sensor data.
    """
    try:
        tags = tiff.read_frame_tags(data, 0)
        is_thumbnail = Tag.ImageWidth not in tags or bool(tags.get(Tag.NewSubfileType, 0) & _THUMBNAIL_FLAG)
        return (
            Tag.DNGVersion in tags
            or tags.get(Tag.PhotometricInterpretation) == _COLOR_FILTER_ARRAY
            or (is_thumbnail and Tag.Make in tags and Tag.SubIFDs in tags)
        )
    except Exception:  # the TIFF reader reports the corrupt tags
        return False


def read_header(data: bytes, max_pixels: int) -> ImageHeader:
    """Return the header of the RAW file `data`. `max_pixels` sets the memory limit of its decoder."""
    max_bytes = LARGE_JOB_BYTES + _HEADER_BYTES_PER_FILE_BYTE * len(data)
    fields, previews = run_decoder(raw.read_raw_header, data, (max_bytes, max_bytes))
    if previews:
        return pillow.read_header(previews[0], "JPEG", max_pixels, 0)._replace(orientation=fields["orientation"])
    size = fields["width"], fields["height"]
    return make_sandboxed_header(
        data, raw.develop_raw, size, max_pixels, fields["orientation"], _DEVELOPMENT_BYTES_PER_PIXEL
    )
