import io
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image

from app.settings import Settings
from app.vision import documents
from app.vision.documents import Document
from app.vision.sandbox.client import run_in_sandbox
from tests.integration.ocr.conftest import READ_ROUTE
from tests.support import page_images
from tests.support.api import assert_problem
from tests.support.environment import require_directory
from tests.support.images import encode_image
from tests.support.processes import start_fivesight


def build_pdf(content, extra_objects=b"", size=(400, 200)):
    """Return a one-page PDF of `size` points that draws `content`. It has no xref table: PDFium needs none."""
    stream = zlib.compress(content)
    return b"""%%PDF-1.4
1 0 obj <</Type/Catalog/Pages 2 0 R>> endobj
2 0 obj <</Type/Pages/Kids[3 0 R]/Count 1>> endobj
3 0 obj <</Type/Page/Parent 2 0 R/MediaBox[0 0 %d %d]/Contents 4 0 R
/Resources<</Font<</F <</Type/Font/Subtype/Type1/BaseFont/Helvetica>> >>/XObject<</I 5 0 R>> >> >> endobj
4 0 obj <</Length %d/Filter/FlateDecode>> stream
%b
endstream endobj
%b
trailer <</Root 1 0 R>>""" % (*size, len(stream), stream, extra_objects)


def build_scanned_pdf(image, size, *, stream=None, extra_content=b""):
    """Return a PDF whose page of `size` points is covered by the gray array `image`, or by its JPEG `stream`."""
    image_filter = b"DCTDecode" if stream else b"FlateDecode"
    stream = stream or zlib.compress(image.tobytes())
    image_object = b"""5 0 obj <</Subtype/Image/Height %d/Width %d/BitsPerComponent 8/ColorSpace/DeviceGray
/Filter/%b/Length %d>> stream
%b
endstream endobj""" % (*image.shape, image_filter, len(stream), stream)
    return build_pdf(b"q %d 0 0 %d 0 0 cm /I Do Q " % size + extra_content, image_object, size)


def decode_first_page(data):
    return Document(data, Settings()).decode_next_page()


def read_fault_file(name):
    return (require_directory("FIVESIGHT_TEST_FAULTS") / "33facc3" / name).read_bytes()


@pytest.mark.parametrize(
    ("file_format", "options"), [("PDF", {"resolution": 200}), ("TIFF", {"compression": "tiff_lzw"})]
)
def test_all_pages_are_read(read, file_format, options):
    texts = ["2027", "", "481", "90635", "7", "52.4", "360", "84"]
    reading = read(
        page_images.encode_document([page_images.render_lines(text) for text in texts], file_format, **options)
    )
    assert [(line["page"], line["text"]) for line in reading["lines"]] == [
        (page_number, text) for page_number, text in enumerate(texts, 1) if text
    ]
    assert reading["pages"] == [
        {"page": page_number, "width": 900, "height": 175, "angle": 0} for page_number in range(1, len(texts) + 1)
    ]
    assert reading["digits"][-1]["page"] == len(texts)
    assert reading["lines"][-1]["box"]["x"] == pytest.approx(60, abs=6)


def test_bilevel_tiff_is_read_without_its_thumbnail(read):
    pages = [Image.fromarray(page_images.render_lines(text) > 170) for text in ("2027", "2027", "360")]
    pages[1].encoderinfo = {"tiffinfo": {254: 1}}  # NewSubfileType: reduced-resolution image
    assert read(page_images.encode_document(pages, "TIFF", compression="group4"))["text"] == "2027\n360"


def test_tiff_with_non_square_pixels_is_read(read):
    page = Image.fromarray(page_images.render_lines("2027 48"))
    reading = read(page_images.encode_document([page.resize((page.width, page.height // 2))], "TIFF", dpi=(204, 102)))
    assert reading["text"] == "2027 48"
    assert reading["lines"][0]["box"]["height"] == pytest.approx(page_images.DIGIT_HEIGHT / 2, abs=5)


@pytest.mark.parametrize(
    ("transpose_method", "orientation", "dpi", "stored_size"),
    [
        (Image.Transpose.ROTATE_90, 6, (204, 102), (175, 450)),
        (Image.Transpose.FLIP_LEFT_RIGHT, 2, (102, 204), (450, 175)),
    ],
)
def test_non_square_pixels_are_stretched_along_their_upright_axis(transpose_method, orientation, dpi, stored_size):
    page = Image.fromarray(page_images.render_lines("2027")).transpose(transpose_method).resize(stored_size)
    data = page_images.encode_document([page], "TIFF", dpi=dpi, tiffinfo={274: orientation})
    assert decode_first_page(data).gray.shape == (175, 900)


@pytest.mark.parametrize("size", [(72, 14), (215, 42), (900, 175)], ids=["900 dpi", "rounded size", "72 dpi"])
def test_scanned_pdf_is_rendered_at_its_image_resolution(size):
    image = page_images.render_lines("2027")
    page = decode_first_page(build_scanned_pdf(image, size))
    assert np.array_equal(page.gray, image)
    assert page.size == tuple(round(points * 200 / 72) for points in size)


def test_text_over_low_resolution_image_is_rendered_at_200_dpi():
    data = build_scanned_pdf(np.full((2, 4), 250, np.uint8), (720, 360), extra_content=b"BT /F 9 Tf (48) Tj ET")
    assert decode_first_page(data).gray.shape == (1000, 2000)


def test_high_resolution_scan_is_rendered_within_the_area_limit():
    data = build_scanned_pdf(np.full((4000, 4000), 250, np.uint8), (400, 400))
    assert decode_first_page(data).gray.size == pytest.approx(9_600_000, rel=0.001)


def test_vector_page_that_is_small_in_points_is_read(read):
    assert read(build_pdf(b"BT /F 2 Tf 4 10 Td (4815) Tj ET", size=(40, 20)))["text"] == "4815"


def test_large_pdf_is_sent_to_the_sandbox_once_for_several_pages(monkeypatch):
    data = page_images.encode_document([np.full((50, width), 250, np.uint8) for width in range(100, 600, 100)], "PDF")
    first_indices = []

    def record_call(*arguments, **options):
        first_indices.append(options["first_index"])
        return run_in_sandbox(*arguments, **options)

    monkeypatch.setattr(documents, "_MAX_PDF_BYTES_PER_PAGE", len(data) // 2)
    monkeypatch.setattr(documents, "run_in_sandbox", record_call)
    document = Document(data + b"\n" * 10, Settings())
    assert [document.decode_next_page().gray.shape[1] for _ in range(5)] == [100, 200, 300, 400, 500]
    assert first_indices == [0, 3]


def test_form_field_is_read_without_acroform(read):
    widget = (
        b"/Annots[<</Subtype/Widget/FT/Tx/T(amount)/V(3620)/F 4/Rect[40 80 240 120]/DA(/F 24 Tf 0 g)/AP<</N 5 0 R>> >>]"
    )
    content = b"BT /F 24 Tf 4 10 Td (3620) Tj ET"
    appearance = b"""5 0 obj <</Subtype/Form/BBox[0 0 200 40]/Length %d
/Resources<</Font<</F <</Type/Font/Subtype/Type1/BaseFont/Helvetica>> >> >> >> stream
%b
endstream endobj""" % (len(content), content)
    assert read(build_pdf(b"", appearance).replace(b"/Contents", widget + b"/Contents"))["text"] == "3620"


def test_pdf_with_text_before_its_header_is_read(read):
    data = b"Content-Type: application/pdf\r\n\r\n" + build_pdf(b"BT /F 20 Tf 40 100 Td (4815) Tj ET")
    assert read(data)["text"] == "4815"


def test_archive_of_pdfs_is_rejected(client):
    data = build_pdf(b"")
    member = tarfile.TarInfo("a.pdf")
    member.size = len(data)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(member, io.BytesIO(data))
    assert_problem(client.post(READ_ROUTE, content=buffer.getvalue()), 415, "not_an_image")


@pytest.mark.parametrize(
    "corrupt", [lambda jpeg: bytes(700) + jpeg[700:], lambda jpeg: jpeg[: len(jpeg) // 2]], ids=["header", "truncated"]
)
def test_scan_with_corrupt_jpeg_is_rejected(client, corrupt):
    image = page_images.render_lines("2027", "360")
    data = build_scanned_pdf(image, (450, 130), stream=corrupt(encode_image(image, "JPEG")))
    assert_problem(client.post(READ_ROUTE, content=data), 422, "damaged_image", "image on page 1")


def test_scan_whose_jpeg_lacks_only_the_end_marker_is_read(read):
    image = page_images.render_lines("2027", "360")
    assert read(build_scanned_pdf(image, (450, 130), stream=encode_image(image, "JPEG")[:-2]))["text"] == "2027\n360"


def test_dynamic_xfa_form_is_rejected(client):
    data = build_pdf(b"").replace(b"/Catalog", b"/Catalog/NeedsRendering true/AcroForm<</Fields[]/XFA 4 0 R>>")
    assert_problem(client.post(READ_ROUTE, content=data), 422, "damaged_image", "XFA")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("form-split-pypdf.pdf", "4815\n3620"),
        ("fax-sideways-orientation6.tif", "4815 2342\n90210 367"),
        ("junk-before-header.pdf", "4815"),
        ("small-page-among-others.pdf", "950.41\n39.14"),
    ],
)
def test_regression_document_is_read(read, name, expected):
    assert expected in read(read_fault_file(name))["text"]


@pytest.mark.parametrize(("name", "cause"), [("scan-broken-jpeg.pdf", "image on page 1"), ("xfa-form.pdf", "XFA")])
def test_regression_document_is_rejected_with_its_cause(client, name, cause):
    assert_problem(client.post(READ_ROUTE, content=read_fault_file(name)), 422, "damaged_image", cause)


@pytest.mark.parametrize("scale", [1, 30], ids=["small", "very large"])
def test_vector_text_pdf_is_read(read, scale):
    content = b"BT /F %d Tf %d %d Td (Due: 1,204.50) Tj ET" % (20 * scale, 40 * scale, 100 * scale)
    reading = read(build_pdf(content, size=(400 * scale, 200 * scale)))
    assert reading["text"] == "1,204.50"
    assert reading["lines"][0]["box"]["y"] == pytest.approx(85 * scale * 200 / 72, rel=0.05)


def test_truncated_pdf_is_rejected(client):
    assert_problem(client.post(READ_ROUTE, content=b"%PDF-1.7\n1 0 obj"), 422, "damaged_image", "PDF")


def test_password_protected_pdf_is_rejected(client):
    encryption = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<%b>/U<%b>>>/ID[<00><00>]/Root" % (b"11" * 32, b"22" * 32)
    data = build_pdf(b"").replace(b"/Root", encryption)
    assert_problem(client.post(READ_ROUTE, content=data), 422, "damaged_image", "password")


def test_pdf_with_image_over_pixel_limit_is_rejected(client):
    image_object = (
        b"5 0 obj <</Subtype/Image/Width 30000/Height 30000/BitsPerComponent 8/ColorSpace/DeviceGray/Length 1>>"
    )
    data = build_pdf(b"400 0 0 200 0 0 cm /I Do", image_object + b" stream\n0\nendstream endobj")
    assert_problem(client.post(READ_ROUTE, content=data), 413, "image_too_large", "megapixels")


def test_pdf_exceeding_renderer_limits_is_rejected_and_server_survives(client, samples):
    data = build_pdf(b"0 0 1 1 re f\n" * 12_000_000)
    assert len(data) < 500_000
    assert_problem(client.post(READ_ROUTE, content=data), 413, "image_too_large", "PDF")
    assert client.post(READ_ROUTE, content=samples["number"]).json()["text"] == "2027"


def test_page_and_batch_limits_are_enforced(tmp_path):
    def build_document(page_count, file_format):
        return page_images.encode_document([page_images.render_lines("48")] * page_count, file_format)

    with start_fivesight(tmp_path, workers=1, max_pages=3, max_batch=3) as server, server.create_client() as client:
        for file_format in ("PDF", "TIFF"):
            assert len(client.post(READ_ROUTE, content=build_document(3, file_format)).json()["lines"]) == 3
            response = client.post(READ_ROUTE, content=build_document(4, file_format))
            assert_problem(response, 413, "too_many_pages", "FIVESIGHT_MAX_PAGES")
        results = client.post(f"{READ_ROUTE}/batch", files=[("file", build_document(2, "TIFF"))] * 3).json()["results"]
        assert [result.get("error", {}).get("code") for result in results] == [None, None, "batch_too_large"]
