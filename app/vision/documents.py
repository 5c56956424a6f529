"""The pages of a file: every page of a PDF or a TIFF, or the first frame of any other format."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Tags

from app.errors import CorruptImageError, FivesightError, ImageTooLargeError, InvalidOptionError, TooManyPagesError
from app.settings import MIB, Settings
from app.vision.decode import Picture, Pixels, open_picture
from app.vision.decode_errors import make_corrupt_image_error
from app.vision.exif import TRANSPOSED_ORIENTATIONS
from app.vision.formats import detect_format, tiff
from app.vision.sandbox.client import SandboxLimitError, choose_memory_limits, run_in_sandbox
from app.vision.sandbox.pdf import render_pdf_pages

_MIN_DECODED_AREA = 2_400_000  # keeps handwriting legible
_MAX_EDGE = 16_000  # OpenCV cannot warp a much longer edge
_MAX_PDF_PAGE_AREA = 4 * _MIN_DECODED_AREA  # the area from which an image file is downscaled too
# Each render call sends the whole file to the sandbox. It renders one page per this many bytes, so that the transfer
# per page is bounded.
_MAX_PDF_BYTES_PER_PAGE = 32 * MIB
_MAX_TIFF_FRAMES_PER_PAGE = 4
_THUMBNAIL_FLAG = 1  # in a TIFF frame's NewSubfileType
_FAX_PIXEL_ASPECT_RANGE = (1.5, 2.5)  # a fax's pixels can be twice as tall as they are wide
# A transparent image holds light strokes if its visible pixels are few, and all but the darkest quantile are light.
_MAX_STROKE_COVERAGE = 0.3
_DARKEST_QUANTILE = 0.005
_MIN_LIGHT_LEVEL = 150

type _PagePixels = tuple[Pixels, tuple[int, int]]


class DocumentPage(NamedTuple):
    """One decoded page."""

    number: int
    """Starts at 1."""
    gray: Pixels
    """Shape (H, W). It may be downscaled from `size`."""
    size: tuple[int, int]
    """The (width, height) at full resolution."""


class _Frame(NamedTuple):
    """The frame of an image file that holds a page."""

    frame_index: int = 0
    area: int = 0
    pixel_aspect: float = 1
    """The height of a pixel of the upright frame, divided by its width."""


class Document:
    """The pages of the file `data`, within the limits in `settings`. The constructor reads only headers."""

    def __init__(self, data: bytes, settings: Settings) -> None:
        self._data = data
        self._settings = settings
        self._next_index = 0
        self._rendered_pages = deque[_PagePixels]()
        format_name = detect_format(data)
        self._first_image = None if format_name == "PDF" else open_picture(data, settings.max_pixels)
        self._frames = self._list_tiff_pages() if format_name == "TIFF" else [_Frame()]
        self.page_count = len(self._frames)
        """For a PDF, this is 1 until a page has been rendered."""
        self.peak_pixels = _MAX_PDF_PAGE_AREA
        """The expected load of decoding, in the unit of `Picture.peak_pixels`."""
        if self._first_image:
            self.peak_pixels = max(self._first_image.peak_pixels, *(frame.area for frame in self._frames))

    @property
    def has_more_pages(self) -> bool:
        """Whether any page remains to be decoded."""
        return self._next_index < self.page_count

    def decode_next_page(self) -> DocumentPage:
        """Decode the next page in gray."""
        if self._first_image is None:
            if not self._rendered_pages:
                count = math.ceil(len(self._data) / _MAX_PDF_BYTES_PER_PAGE)
                self._rendered_pages += self._render_pdf(self._next_index, count, "L", _MAX_PDF_PAGE_AREA)
            gray, size = self._rendered_pages.popleft()
        else:
            gray, size = self._decode_gray_frame(self._frames[self._next_index])
        self._next_index += 1
        return DocumentPage(self._next_index, _limit_edge(gray), size)

    def decode_page_rgb(self, page_number: int, max_edge: int) -> _PagePixels:
        """Return page `page_number` (from 1) as RGB (H, W, 3), and its (width, height) at full resolution.

        The pixels are downscaled towards `max_edge` on their longer edge, which they may still exceed.
        """
        if self._first_image is None:
            pages = self._render_pdf(page_number - 1, 1, "RGB", max_edge**2)
            if pages:
                return pages[0]
        elif page_number <= self.page_count:
            image = self._open_frame(self._frames[page_number - 1])
            min_edge = max(1, max_edge * min(image.size) // max(image.size))
            return image.opaque(min_edge), image.size
        raise InvalidOptionError(f"There is no page {page_number}: the file has {self.page_count}.")

    def _open_frame(self, frame: _Frame) -> Picture:
        if frame.frame_index == 0 and self._first_image:
            return self._first_image
        return open_picture(self._data, self._settings.max_pixels, frame.frame_index)

    def _decode_gray_frame(self, frame: _Frame) -> _PagePixels:
        image = self._open_frame(frame)
        gray = decode_opaque_gray(image)
        if frame.pixel_aspect != 1:
            height, width = gray.shape
            square_width = round(width / min(1, frame.pixel_aspect))
            square_height = round(height * max(1, frame.pixel_aspect))
            gray = np.asarray(Image.fromarray(gray).resize((square_width, square_height)))
        return gray, image.size

    def _check_page_count(self, page_count: int) -> None:
        if page_count > self._settings.max_pages:
            raise TooManyPagesError(
                f"The file has more than {self._settings.max_pages} pages. Split it, or raise FIVESIGHT_MAX_PAGES."
            )

    def _list_tiff_pages(self) -> list[_Frame]:
        """Return the TIFF's frames, except the thumbnails that scanners add."""
        file = tiff.TiffFile(self._data)
        frames = []
        try:
            for index, offset in enumerate(file.iter_frame_offsets()):
                tags = file.read_tags(offset)
                is_thumbnail = index > 0 and int(tags.get(Tag.NewSubfileType, 0)) & _THUMBNAIL_FLAG
                if not is_thumbnail:
                    frames.append(_Frame(index, tiff.get_area(tags), _compute_pixel_aspect(tags)))
                self._check_page_count(max(len(frames), index // _MAX_TIFF_FRAMES_PER_PAGE))
        except FivesightError:
            raise
        except Exception as error:
            raise make_corrupt_image_error(error) from error
        return frames

    def _render_pdf(self, first_index: int, count: int, mode: str, max_area: int) -> list[_PagePixels]:
        """Render up to `count` pages in the sandbox, and update `page_count`."""
        max_pixels = self._settings.max_pixels
        arguments = {"first_index": first_index, "count": count, "mode": mode, "max_area": max_area}
        memory_limits = choose_memory_limits(len(self._data), max_pixels)
        try:
            response = run_in_sandbox(render_pdf_pages, self._data, memory_limits, max_pixels=max_pixels, **arguments)
        except ValueError:
            raise CorruptImageError("A page of the PDF is corrupt. Send the complete file.") from None
        except SandboxLimitError:
            raise ImageTooLargeError(
                "The PDF takes too long or too much memory to render. Save its pages as images, and send those."
            ) from None
        self.page_count = response.fields["page_count"]
        self._check_page_count(self.page_count)
        return [
            (np.ndarray(page["shape"], np.uint8, buffer), tuple(page["size"]))
            for page, buffer in zip(response.fields["pages"], response.buffers, strict=True)
        ]


def decode_opaque_gray(image: Picture) -> Pixels:
    """Decode `image` as opaque gray (H, W), at a resolution that keeps handwriting legible."""
    scale = (_MIN_DECODED_AREA / image.area) ** 0.5
    pixels = image.decode_gray(max(1, int(min(image.size) * scale)))
    return _limit_edge(_flatten_alpha(pixels) if pixels.ndim == 3 else pixels)


def _compute_pixel_aspect(tags: Tags) -> float:
    """Return `_Frame.pixel_aspect` for the TIFF frame with `tags`, or 1 if its resolutions are not those of a fax."""
    x_resolution = float(tags.get(Tag.XResolution, 1))
    y_resolution = float(tags.get(Tag.YResolution, 1))
    if not (x_resolution > 0 and y_resolution > 0):
        return 1
    aspect = x_resolution / y_resolution
    min_aspect, max_aspect = _FAX_PIXEL_ASPECT_RANGE
    if not (min_aspect < aspect < max_aspect or 1 / max_aspect < aspect < 1 / min_aspect):
        return 1
    return 1 / aspect if tags.get(Tag.Orientation) in TRANSPOSED_ORIENTATIONS else aspect


def _flatten_alpha(rgba: Pixels) -> Pixels:
    """Composite on white, or on black if only light strokes are visible, as on a canvas in a dark theme."""
    image = Image.fromarray(rgba)
    gray = image.convert("L")
    alpha = rgba[..., 3]
    visible_levels = np.asarray(gray)[alpha > alpha.max() // 2]
    is_sparse = 0 < visible_levels.size < _MAX_STROKE_COVERAGE * alpha.size
    has_light_strokes = is_sparse and np.quantile(visible_levels, _DARKEST_QUANTILE) > _MIN_LIGHT_LEVEL
    background = Image.new("L", image.size, 0 if has_light_strokes else 255)
    return np.asarray(Image.composite(gray, background, image.getchannel("A")))


def _limit_edge(gray: Pixels) -> Pixels:
    factor = math.ceil(max(gray.shape) / _MAX_EDGE)
    return np.asarray(Image.fromarray(gray).reduce(factor)) if factor > 1 else np.ascontiguousarray(gray)
