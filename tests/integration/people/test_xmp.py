"""Exports and imports XMP face regions. exiftool is the independent reader and writer."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import ExifTags, Image

from app.people.checks import NO_OVERRIDES
from app.people.enrolment import enrol_face
from app.people.gallery import Gallery
from app.people.library import editing
from app.people.library.directory import PhotoDirectory
from app.people.library.export import DirectoryExport
from app.people.library.labelling import update_labels
from app.people.library.region_import import RegionImport, RegionImportResult, find_tagged_files
from app.people.library.store import Library
from app.people.recognition import extract_enrolment_face
from app.people.store import PeopleStore
from app.runtime.sources import open_source
from tests.support.environment import write_file
from tests.support.images import encode_image
from tests.support.library import add_jpeg_comment, ignore_progress, scan_directory
from tests.support.loaders import load_pixels
from tests.support.raw_files import encode_dng

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not on the PATH")

STORED_TRANSPOSES = {  # from the upright image to the stored one, by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
NAMES = ("Ada", "Bö <&> 김")
PORTRAIT_CENTERS = ((125, 125), (375, 225))
PAIR_SIZE = (600, 400)
THIRD_PARTY_REGIONS = (
    "-RegionInfo={AppliedToDimensions={W=600,H=400,Unit=pixel},RegionList=["
    "{Name=%s,Type=Face,Area={X=0.21,Y=0.3,W=0.22,H=0.42,Unit=normalized}},"
    "{Name=Rex,Type=Pet,Area={X=0.9,Y=0.9,W=0.1,H=0.1,Unit=normalized}}]}"
)
# The attribute form of Adobe's toolkit and of Exiv2, with other prefixes.
ATTRIBUTE_SIDECAR = b"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- a comment --><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:r="http://www.metadataworkinggroup.com/schemas/regions/"
 xmlns:a="http://ns.adobe.com/xmp/sType/Area#" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"
 xmlns:dc="http://purl.org/dc/elements/1.1/" dc:subject="beach">
<r:Regions><rdf:Description><r:RegionList><rdf:Bag><rdf:li><rdf:Description r:Name="Ada" r:Type="Face">
<r:Area a:x="0.21" a:y="0.3" a:w="0.2" a:h="0.35" a:unit="normalized"/>
</rdf:Description></rdf:li></rdf:Bag></r:RegionList></rdf:Description></r:Regions>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""


def run_exiftool(*arguments):
    return subprocess.run(["exiftool", "-q", *arguments], check=True, capture_output=True).stdout


def read_tags(*paths):
    return json.loads(run_exiftool("-json", "-struct", "-XMP:all", *paths))


def list_region_names(tags):
    return sorted(region["Name"] for region in tags["RegionInfo"]["RegionList"])


def store_image(upright, orientation):
    return upright.transpose(STORED_TRANSPOSES[orientation]) if orientation > 1 else upright


def export_sidecars(gallery, directory, **options):
    update_labels(gallery)
    return DirectoryExport(Library(gallery.store), PhotoDirectory(directory)).write_sidecars(ignore_progress, **options)


def import_regions(gallery, directory):
    result = RegionImportResult()
    tagged_files = find_tagged_files(directory, ignore_progress, result)
    RegionImport(gallery, NO_OVERRIDES, result).run(tagged_files, ignore_progress)
    return result


def list_labels(gallery, directory):
    """Return each file's labels from left to right."""
    files = scan_directory(gallery, directory).files
    return [tuple(face["label"] for face in sorted(file.faces, key=lambda face: face["box"]["x"])) for file in files]


def create_other_gallery(gallery):
    return Gallery(PeopleStore(gallery.store.database, "other"), gallery.pack)


@pytest.fixture(scope="module")
def pair(ada, bo):
    """Two faces, placed so that no flip or transposition maps one onto itself or the other."""
    image = Image.new("RGB", PAIR_SIZE, "gray")
    for path, (x, y) in zip((ada[1], bo[0]), PORTRAIT_CENTERS, strict=True):
        image.paste(Image.fromarray(load_pixels(path)), (x - 125, y - 125))
    return image


@pytest.fixture
def enrolled_gallery(gallery, ada, bo):
    for name, path in zip(NAMES, (ada[1], bo[0]), strict=True):
        enrol_face(gallery, name, extract_enrolment_face(gallery.pack, open_source(path)))
    return gallery


@pytest.fixture
def photo(pair, tmp_path):
    write_file(tmp_path / "photos/pair.jpg", encode_image(pair, "JPEG", quality=95))
    return tmp_path / "photos/pair.jpg"


@pytest.fixture
def sidecar(photo):
    return photo.with_name("pair.jpg.xmp")


def test_regions_mark_right_faces_in_every_orientation_and_import_restores_names(enrolled_gallery, pair, tmp_path):
    directory = tmp_path / "photos"
    orientations = {}
    for format_name, orientation in [*(("JPEG", value) for value in range(1, 9)), ("TIFF", 6), ("WEBP", 7)]:
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        path = directory / f"{orientation}.{format_name}"
        write_file(path, encode_image(store_image(pair, orientation), format_name, exif=exif))
        orientations[path] = orientation
    contents = [path.read_bytes() for path in orientations]
    scan_directory(enrolled_gallery, directory)
    assert export_sidecars(enrolled_gallery, directory).written_count == len(orientations)
    assert [path.read_bytes() for path in orientations] == contents

    person_map = Image.new("L", PAIR_SIZE)
    for value, (x, y) in enumerate(PORTRAIT_CENTERS, 1):
        person_map.paste(value, (x - 15, y - 15, x + 15, y + 15))
    all_tags = read_tags(*(f"{path}.xmp" for path in orientations))
    for tags, orientation in zip(all_tags, orientations.values(), strict=True):
        stored_map = store_image(person_map, orientation)
        width, height = stored_map.size
        assert tags["RegionInfo"]["AppliedToDimensions"] == {"W": width, "H": height, "Unit": "pixel"}
        areas = {region["Name"]: region["Area"] for region in tags["RegionInfo"]["RegionList"]}
        assert [stored_map.getpixel((areas[name]["X"] * width, areas[name]["Y"] * height)) for name in NAMES] == [1, 2]
        is_upright = areas["Ada"]["H"] * height > areas["Ada"]["W"] * width
        assert is_upright == (orientation < 5)
        assert sorted(tags["Subject"]) == sorted(tags["PersonInImage"]) == list(NAMES)
        assert sorted(tags["HierarchicalSubject"]) == [f"People|{name}" for name in NAMES]
        assert sorted(tags["TagsList"]) == [f"People/{name}" for name in NAMES]

    other_gallery = create_other_gallery(enrolled_gallery)
    assert import_regions(other_gallery, directory).skipped == []
    assert list_labels(other_gallery, directory) == [NAMES] * len(orientations)


@pytest.mark.parametrize("tagged_name", ["pair.jpg.xmp", "pair.xmp", "pair.jpg"])
def test_export_keeps_other_metadata_and_removes_only_its_own(enrolled_gallery, photo, sidecar, tagged_name):
    run_exiftool("-overwrite_original", THIRD_PARTY_REGIONS % "Ada", "-Subject=beach", photo.with_name(tagged_name))
    faces = scan_directory(enrolled_gallery, photo.parent).files[0].faces
    export_sidecars(enrolled_gallery, photo.parent)
    (tags,) = read_tags(sidecar)
    assert list_region_names(tags) == [*NAMES, "Rex"]
    assert sorted(tags["Subject"]) == [*NAMES, "beach"]
    assert export_sidecars(enrolled_gallery, photo.parent).written_count == 0

    for face in faces:
        editing.reject_face(Library(enrolled_gallery.store), face["face_id"])
    export_sidecars(enrolled_gallery, photo.parent)
    (tags,) = read_tags(sidecar)
    assert list_region_names(tags) == ["Ada", "Rex"]
    assert tags["Subject"] == ["beach"]
    assert NAMES[1][-1] not in sidecar.read_text()


def test_export_extends_sidecar_in_attribute_form(enrolled_gallery, photo, sidecar):
    sidecar.write_bytes(ATTRIBUTE_SIDECAR)
    sidecar.chmod(0o640)
    scan_directory(enrolled_gallery, photo.parent)
    export_sidecars(enrolled_gallery, photo.parent)
    (tags,) = read_tags(sidecar)
    assert list_region_names(tags) == list(NAMES)
    assert sorted(tags["Subject"]) == [*NAMES, "beach"]
    assert tags["Rating"] == 4
    assert "<!-- a comment -->" in sidecar.read_text()
    assert sidecar.stat().st_mode & 0o777 == 0o640


def test_export_reports_face_that_another_program_named(enrolled_gallery, photo, sidecar):
    run_exiftool(THIRD_PARTY_REGIONS % "Eve", sidecar)
    scan_directory(enrolled_gallery, photo.parent)
    assert export_sidecars(enrolled_gallery, photo.parent).conflicts == [(photo, "Ada", "Eve")]
    assert list_region_names(read_tags(sidecar)[0]) == [NAMES[1], "Eve", "Rex"]


@pytest.mark.parametrize("content", [b"<x:xmpmeta", b"<html/>"])
def test_export_leaves_invalid_sidecar_unchanged(enrolled_gallery, photo, sidecar, content):
    sidecar.write_bytes(content)
    scan_directory(enrolled_gallery, photo.parent)
    assert len(export_sidecars(enrolled_gallery, photo.parent).failures) == 1
    assert sidecar.read_bytes() == content


def test_export_skips_file_that_changed_since_scan(enrolled_gallery, photo):
    scan_directory(enrolled_gallery, photo.parent)
    photo.write_bytes(add_jpeg_comment(photo.read_bytes()))
    export = DirectoryExport(Library(enrolled_gallery.store), PhotoDirectory(photo.parent))
    assert (export.files, [path for path, _ in export.failures]) == ([], [photo])


def test_export_removes_names_of_deleted_people(enrolled_gallery, photo, sidecar):
    scan_directory(enrolled_gallery, photo.parent)
    export_sidecars(enrolled_gallery, photo.parent)
    enrolled_gallery.store.delete_people(None)
    export_sidecars(enrolled_gallery, photo.parent)
    assert "Ada" not in sidecar.read_text()


def test_lightroom_sidecar_of_raw_file_omits_extension(enrolled_gallery, pair, photo):
    photo.with_name("raw.dng").write_bytes(encode_dng(np.asarray(pair.resize((1200, 800))), has_preview=True))
    scan_directory(enrolled_gallery, photo.parent)
    export_sidecars(enrolled_gallery, photo.parent, for_lightroom=True)
    assert sorted(path.name for path in photo.parent.glob("*.xmp")) == ["pair.jpg.xmp", "raw.xmp"]


@pytest.mark.parametrize("was_for_lightroom", [False, True])
def test_export_removes_rejected_name_from_other_sidecar_of_raw_file(
    enrolled_gallery, pair, tmp_path, was_for_lightroom
):
    directory = tmp_path / "photos"
    write_file(directory / "raw.dng", encode_dng(np.asarray(pair.resize((1200, 800))), has_preview=True))
    faces = scan_directory(enrolled_gallery, directory).files[0].faces
    export_sidecars(enrolled_gallery, directory, for_lightroom=was_for_lightroom)
    [face_id] = [face["face_id"] for face in faces if face["label"] == "Ada"]
    editing.reject_face(Library(enrolled_gallery.store), face_id)
    export_sidecars(enrolled_gallery, directory, for_lightroom=not was_for_lightroom)
    assert ["Ada" in path.read_text() for path in directory.glob("*.xmp")] == [False, False]


@pytest.mark.parametrize("tagged_name", ["pair.xmp", "pair.jpg"])
def test_import_names_face_in_region_and_is_repeatable(gallery, photo, tagged_name):
    run_exiftool("-overwrite_original", THIRD_PARTY_REGIONS % "Ada", photo.with_name(tagged_name))
    for _ in range(2):
        assert import_regions(gallery, photo.parent).face_counts == {"Ada": 1}
    assert list_labels(gallery, photo.parent) == [("Ada", None)]
    assert [person["face_count"] for person in gallery.store.list_people()[0]] == [1]


def test_import_does_not_undo_rejection(gallery, photo, sidecar):
    sidecar.write_bytes(ATTRIBUTE_SIDECAR)
    import_regions(gallery, photo.parent)
    (face,) = (face for face in scan_directory(gallery, photo.parent).files[0].faces if face["label"])
    editing.reject_face(Library(gallery.store), face["face_id"])
    ((_, error),) = import_regions(gallery, photo.parent).skipped
    assert "rejected" in str(error)
    assert list_labels(gallery, photo.parent) == [(None, None)]


def test_import_skips_regions_of_uncropped_version(gallery, photo, sidecar):
    run_exiftool((THIRD_PARTY_REGIONS % "Ada").replace("H=400", "H=500"), sidecar)
    assert import_regions(gallery, photo.parent).face_counts == {}
