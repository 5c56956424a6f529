"""PDF rendering. PDFium is not thread-safe, and a small file can make it use unbounded time and memory.

The functions import pypdfium2 themselves, so that only the sandbox loads it.
"""

import io
import math
from typing import TYPE_CHECKING, NamedTuple

from PIL import Image

from app.errors import CorruptImageError
from app.vision.decode_errors import make_pixel_limit_error
from app.vision.sandbox.protocol import Message

if TYPE_CHECKING:
    from pypdfium2 import PdfDocument, PdfImage, PdfPage

PDF_DPI = 200
"""The resolution of a PDF page's full size, and so of the boxes on it."""

_PIXELS_PER_POINT = PDF_DPI / 72
_MIN_SCAN_COVERAGE = 0.1  # of a page's area; images that cover less are logos or stamps
_MIN_VECTOR_EDGE = 1000  # pixels; PDFium ignores /UserUnit, so a page can be much larger than its size in points
_SIZE_TOLERANCE = 0.01
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_JPEG_MISSING_BLOCK_LEVEL = 128

type _Size = tuple[int, int]


class _PageImage(NamedTuple):
    """An image that is embedded in a page."""

    size: _Size
    """Its (width, height) in pixels."""
    coverage: float
    """Its area as a fraction of the page's."""
    pixels_per_point: float
    """Its resolution on the page, along the finer axis."""
    is_decodable: bool


def render_pdf_pages(data: bytes, first_index: int, count: int, mode: str, max_area: int, max_pixels: int) -> Message:
    """Render up to `count` pages of the PDF file `data`, from the zero-based page `first_index`.

    A scanned page is rendered at its image's resolution, and any other page at `PDF_DPI` or more.

    Args:
        mode: "L" or "RGB".
        max_area: Pixels per rendered page. A larger page is rendered at a lower resolution.
        max_pixels: The limit on each image that is embedded in a page.

    Returns:
        The file's `page_count`, and `pages`, which has each page's `size` (width, height) at `PDF_DPI` and the array
        `shape` of its buffer.
    """
    with _open_document(data) as document:
        pages = []
        buffers = []
        for index in range(first_index, min(first_index + count, len(document))):
            page = document[index]
            images = _list_images(page, max_pixels)
            if sum(image.coverage for image in images if not image.is_decodable) >= _MIN_SCAN_COVERAGE:
                raise CorruptImageError(
                    f"The image on page {index + 1} of the PDF is corrupt or cut off. Scan or export that page again."
                )
            width, height = _choose_render_size(page, images, max_area)
            shape = (height, width) if mode == "L" else (height, width, 3)
            pages.append({"size": _scale_page_size(page, _PIXELS_PER_POINT), "shape": shape})
            buffers.append(_render_page(page, (width, height), mode))
            page.close()
        return Message({"page_count": len(document), "pages": pages}, tuple(buffers))


def _open_document(data: bytes) -> PdfDocument:
    """Open `data` with a form environment, which renders the values of form fields."""
    from pypdfium2 import PdfDocument, PdfFormEnv, PdfiumError, raw

    try:
        document = PdfDocument(data)
    except PdfiumError as error:
        if "password" in str(error):
            raise CorruptImageError("The PDF needs a password. Save it without one, and send that.") from None
        raise CorruptImageError("The PDF is corrupt, cut off or empty. Send the complete file.") from None
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise CorruptImageError(
            "The PDF is a dynamic XFA form, whose pages hold only a placeholder. Print it to a new PDF from Adobe "
            "Acrobat Reader, and send that."
        )
    # Not `init_forms`, which does nothing without /AcroForm. Tools that copy pages drop that entry, but keep fields.
    config = raw.FPDF_FORMFILLINFO(version=2)
    document.formenv = PdfFormEnv(raw.FPDFDOC_InitFormFillEnvironment(document, config), config)
    return document


def _list_images(page: PdfPage, max_pixels: int) -> list[_PageImage]:
    """Return the visible images of `page`. Raise `ImageTooLargeError` if any has more than `max_pixels`."""
    from pypdfium2 import raw

    images = []
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        width, height = image.get_px_size()
        if width * height > max_pixels:
            raise make_pixel_limit_error(max_pixels)
        matrix = image.get_matrix()
        container = image.container
        while container:
            matrix = matrix.multiply(container.get_matrix())
            container = container.container
        width_points = math.hypot(matrix.a, matrix.b)
        height_points = math.hypot(matrix.c, matrix.d)
        if width_points and height_points:
            coverage = width_points * height_points / math.prod(page.get_size())
            pixels_per_point = max(width / width_points, height / height_points)
            images.append(_PageImage((width, height), coverage, pixels_per_point, _is_decodable(image)))
    return images


def _is_decodable(image: PdfImage) -> bool:
    """PDFium reports no error when it omits an image that it cannot decode, or the rest of a truncated JPEG."""
    if not image.get_metadata().bits_per_pixel:
        return False
    if image.get_filters(skip_simple=True) != ["DCTDecode"]:
        return True
    jpeg = bytes(image.get_data(decode_simple=True))
    if jpeg.rfind(_JPEG_END_OF_IMAGE) > jpeg.rfind(_JPEG_START_OF_SCAN):
        return True
    # Some encoders omit only the end marker. The last block then has data.
    with Image.open(io.BytesIO(jpeg + _JPEG_END_OF_IMAGE), formats=["JPEG"]) as thumbnail:
        thumbnail.draft("L", (1, 1))
        return thumbnail.getpixel((thumbnail.width - 1, thumbnail.height - 1)) != _JPEG_MISSING_BLOCK_LEVEL


def _choose_render_size(page: PdfPage, images: list[_PageImage], max_area: int) -> _Size:
    """Return the (width, height) in pixels at which to render `page`, which holds `images`."""
    from pypdfium2 import raw

    scale = max(_PIXELS_PER_POINT, _MIN_VECTOR_EDGE / max(page.get_size()))
    if sum(image.coverage for image in images) >= _MIN_SCAN_COVERAGE:
        image_scale = max(image.pixels_per_point for image in images)
        has_vector_content = any(page.get_objects([raw.FPDF_PAGEOBJ_TEXT, raw.FPDF_PAGEOBJ_PATH]))
        has_annotations = raw.FPDFPage_GetAnnotCount(page) > 0
        scale = max(scale, image_scale) if has_vector_content or has_annotations else image_scale
    max_scale = math.sqrt(max_area / math.prod(page.get_size()))
    size = _scale_page_size(page, min(scale, max_scale))
    # A page's size in points is rounded. Resampling its scan by a few pixels would only blur it.
    for image in images:
        for image_size in (image.size, image.size[::-1]):
            if math.dist(size, image_size) <= _SIZE_TOLERANCE * min(size):
                return image_size
    return size


def _scale_page_size(page: PdfPage, pixels_per_point: float) -> _Size:
    width, height = page.get_size()
    return max(1, round(width * pixels_per_point)), max(1, round(height * pixels_per_point))


def _render_page(page: PdfPage, size: _Size, mode: str) -> bytes:
    """Return the pixels of `page` at exactly `size`. `PdfPage.render` takes only one scale for both axes."""
    from pypdfium2 import PdfBitmap, raw

    bitmap = PdfBitmap.new_native(*size, raw.FPDFBitmap_Gray if mode == "L" else raw.FPDFBitmap_BGR)
    bitmap.fill_rect((255, 255, 255, 255), 0, 0, *size)
    rotation = 0
    arguments = (bitmap, page, 0, 0, *size, rotation, raw.FPDF_ANNOT)
    raw.FPDF_RenderPageBitmap(*arguments)
    raw.FPDF_FFLDraw(page.pdf.formenv, *arguments)
    pixels: bytes = bitmap.to_pil().tobytes()
    bitmap.close()
    return pixels
