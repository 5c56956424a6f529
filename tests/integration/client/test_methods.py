"""Each method of the client, against a real server whose limits are low enough to split batches."""

import asyncio
import csv
import inspect
import io
import os
import zipfile

import openpyxl
import pytest

from fivesight import ApiError, AsyncClient, Client, UnreadableFileError
from fivesight._methods import people
from tests.support import form_images, page_images
from tests.support.environment import PROJECT_ROOT, STARTUP_KEY
from tests.support.few_shot import encode_pattern
from tests.support.images import encode_image
from tests.support.processes import start_fivesight

SAMPLES = PROJECT_ROOT / "samples"
MAX_BATCH = 3
MAX_REQUEST_BYTES = 400_000


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    settings = {"max_batch": MAX_BATCH, "max_request_bytes": MAX_REQUEST_BYTES, "api_key": STARTUP_KEY}
    face_pack = os.environ.get("FIVESIGHT_FACE_PACK") or None
    with start_fivesight(tmp_path_factory.mktemp("client"), workers=1, face_pack=face_pack, **settings) as server:
        yield server


@pytest.fixture(scope="module")
def client(limited_server):
    with Client(limited_server.url + "/", api_key=STARTUP_KEY + "\n") as client:
        yield client


def read_csv(data):
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def test_both_clients_have_the_same_methods_and_signatures():
    def list_signatures(client):
        names = {name for name in dir(client) if not name.startswith("_")} - {"close", "aclose"}
        return {name: inspect.signature(getattr(client, name)) for name in names}

    assert list_signatures(Client()) == list_signatures(AsyncClient())


def test_read_numbers_takes_path_or_bytes(client):
    path = SAMPLES / "number.png"
    readings = [client.read_numbers(source, pattern="d{4}") for source in (path, str(path), path.read_bytes())]
    assert [(reading.file, reading.text) for reading in readings] == [(str(path), "2027")] * 2 + [(None, "2027")]
    assert readings[0].numbers[0].box.width == readings[0].raw["lines"][0]["numbers"][0]["box"]["width"]


def test_error_has_server_code_and_request_id(client):
    with pytest.raises(ApiError, match="415 not_an_image") as error_info:
        client.read_numbers(b"{ not an image")
    assert error_info.value.request_id


def test_missing_key_names_client_parameter(limited_server):
    with Client(limited_server.url) as client, pytest.raises(ApiError, match="Pass api_key"):
        client.list_people()


def test_each_invalid_file_fails_alone(client, tmp_path):
    paths = [tmp_path / name for name in ("missing.png", "empty.png", "large.png")]
    paths[1].touch()
    paths[2].write_bytes(bytes(MAX_REQUEST_BYTES + 1))
    first, *errors, last = client.read_many([SAMPLES / "number.png", *paths, SAMPLES / "number.png"])
    assert first.text == last.text == "2027"
    assert [error.code for error in errors] == ["unreadable_file", "empty_request", "request_too_large"]
    assert [error.file for error in errors] == list(map(str, paths))


def test_files_past_page_limit_of_batch_are_sent_again(client):
    document = page_images.encode_document(
        [page_images.render_lines("360")] * MAX_BATCH, "TIFF", compression="tiff_lzw"
    )
    readings = client.read_many([document, SAMPLES / "number.png"])
    assert [reading.text.split() for reading in readings] == [["360"] * MAX_BATCH, ["2027"]]


def test_error_of_whole_call_is_raised(client):
    with pytest.raises(ApiError, match="unknown_template"):
        list(client.read_many([SAMPLES / "number.png"], template="missing"))


def test_spreadsheet_equals_that_of_batch_route(client, limited_server, tmp_path, monkeypatch):
    monkeypatch.chdir(PROJECT_ROOT)
    names = ["samples/number.png", "samples/table.jpg", "LICENSE"]
    with limited_server.create_client(STARTUP_KEY) as http_client:
        files = [("file", (name, (PROJECT_ROOT / name).read_bytes())) for name in names]
        expected = http_client.post("/v1/digits/read/batch?format=csv&totals=columns", files=files).content
    readings = list(client.read_many(names, totals="columns"))
    (table,) = readings[1].tables
    assert [[cell.column for cell in row] for row in table.rows] == [list(range(table.column_count))] * table.row_count
    assert client.write_spreadsheet(readings, tmp_path / "whole.csv") == [tmp_path / "whole.csv"]
    assert (tmp_path / "whole.csv").read_bytes() == expected

    monkeypatch.setattr("fivesight._spreadsheets._MAX_REQUEST_BYTES", 1)
    client.write_spreadsheet(readings, tmp_path / "merged.csv")
    assert read_csv((tmp_path / "merged.csv").read_bytes()) == read_csv(expected)


def test_xlsx_over_request_limit_is_written_in_parts(client, tmp_path):
    reading_count = 2000
    paths = client.write_spreadsheet([client.read_numbers(SAMPLES / "number.png")] * reading_count, tmp_path / "a.xlsx")
    assert [path.name for path in paths[:2]] == ["a.xlsx", "a-part2.xlsx"]
    values = [row[2] for path in paths for row in list(openpyxl.load_workbook(path).active.values)[1:]]
    assert values == [2027] * reading_count


def test_file_name_that_is_not_utf8_is_read_and_written(client, tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.png")
    path.write_bytes((SAMPLES / "number.png").read_bytes())
    client.write_spreadsheet(client.read_many([path]), tmp_path / "a.csv")
    assert read_csv((tmp_path / "a.csv").read_bytes())[1][:3] == [f"{tmp_path}/caf?.png", "1", "2027"]


def test_template_reads_forms_and_its_change_invalidates_checkpoint(client, tmp_path):
    scan = encode_image(form_images.render_form(), "JPEG")
    definition = {"fields": form_images.DEFINITION["fields"][:3], "checks": ["total = morning + evening"]}
    template = client.save_template("tally é", definition, scan)
    assert client.list_templates() == [client.get_template("tally é")] == [template]
    assert client.get_template_image("tally é").startswith(b"\xff\xd8")

    (reading,) = client.read_many([scan], template="tally é", checkpoint=tmp_path / "checkpoint")
    assert reading.forms[0].values["total"].text == "177"
    assert reading.forms[0].passed
    client.write_spreadsheet([reading], tmp_path / "forms.csv")
    assert read_csv((tmp_path / "forms.csv").read_bytes())[1] == ["file 1", "1", "42", "135", "177", "passed", ""]

    client.save_template("tally é", {**definition, "checks": ["total = morning"]})
    (reading,) = client.read_many([scan], template="tally é", checkpoint=tmp_path / "checkpoint")
    assert reading.forms[0].checks[0].difference == "135"
    client.delete_template("tally é")
    assert client.list_templates() == []


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("beach.jpg", {}, ("corel-mobilenet", "beach")),
        ("seven.png", {"task": "digits"}, ("mnist-cnn", "7")),
        ("seven.png", {"model": "mnist-pso-cnn"}, ("mnist-pso-cnn", "7")),
    ],
)
def test_classify_selects_model(client, name, options, expected):
    prediction = client.classify(SAMPLES / name, top_k=2, **options)
    (bulk_prediction,) = client.classify_many([SAMPLES / name], top_k=2, **options)
    assert (prediction.model, prediction.label) == (bulk_prediction.model, bulk_prediction.label) == expected
    assert len(prediction.candidates) == 2
    assert prediction.model in [model.name for model in client.list_models()]


def test_labels_reach_zero_shot_model(client, limited_server, siglip_directory):
    (limited_server.log_path.parent / "models").mkdir(exist_ok=True)
    link = limited_server.log_path.parent / "models/siglip-base"
    link.symlink_to(siglip_directory)
    try:
        prediction = client.classify(SAMPLES / "beach.jpg", labels=["a cat", "salt & pepper"])
    finally:
        link.unlink()
    assert {candidate.label for candidate in prediction.candidates} == {"a cat", "salt & pepper"}


def test_taught_model_life_cycle(client):
    rings = [encode_pattern("rings", seed) for seed in range(4)]
    *added, text_error, empty_error = client.add_examples("mine", "rings", [*rings, b"text", b""])
    assert [example.outcome for example in added] == ["added"] * 4
    assert (text_error.code, empty_error.code) == ("not_an_image", "empty_request")
    client.add_examples("mine", "bars", (encode_pattern("bars", seed) for seed in range(4)))
    assert client.add_examples("mine", "bars", rings[:1], relabel=False)[0].stored_label == "rings"
    assert client.classify(encode_pattern("bars", 9), model="mine", threshold=0).label == "bars"
    assert client.review_model("mine").metrics.images == 8
    assert "mine/card.json" in zipfile.ZipFile(io.BytesIO(client.export_model("mine"))).namelist()

    snapshot = client.take_snapshot("mine", "first")
    assert client.list_snapshots("mine") == [snapshot]
    assert client.relabel_example("mine", added[0].id, None).label is None
    assert client.get_example_image("mine", added[0].id).startswith(b"\xff\xd8")
    assert client.delete_example("mine", added[1].id).kept_by == ["first"]
    client.rename_class("mine", "rings", "circles")
    client.declare_class("mine", "circles", "red circles")
    assert client.delete_class("mine", "bars").deleted == 4
    classes = [(item.label, item.examples, item.description) for item in client.list_classes("mine")]
    assert classes == [("circles", 2, "red circles")]
    assert client.restore_snapshot("mine", "first").name == "before-rollback"
    client.delete_snapshot("mine", "first")
    client.rename_model("mine", "shapes")
    assert len(client.list_examples("shapes")) == 8
    client.delete_model("shapes")
    assert "shapes" not in [model.name for model in client.list_models()]


def test_people_life_cycle(client, face_pack, ada, bo, tmp_path, monkeypatch):
    monkeypatch.setattr(people, "_PEOPLE_PAGE_SIZE", 1)
    photos = [("Zoë", ada[0]), ("Zoë", bo[0]), ("Bo", tmp_path / "missing.jpg"), ("Bo", bo[0])]
    enrolment, mismatch, missing, _ = client.enroll_many(photos)
    assert (mismatch.code, mismatch.file) == ("face_mismatch", str(bo[0]))
    assert isinstance(missing, UnreadableFileError)
    assert [person.name for person in client.list_people()] == ["Bo", "Zoë"]
    assert client.identify(ada[1]).faces[0].person_id == enrolment.person_id
    assert [result.faces[0].label for result in client.identify_many([bo[1], ada[1]])] == ["Bo", "Zoë"]
    assert not client.verify(ada[0], bo[0]).same
    assert len(client.detect_faces(ada[0]).faces[0].landmarks) == 5

    assert client.rename_person(enrolment.person_id, "Ada") == client.get_person(enrolment.person_id)
    (face,) = client.list_faces(enrolment.person_id)
    assert client.get_face_image(face.person_id, face.face_id).startswith(b"\x89PNG")
    client.delete_face(face.person_id, face.face_id)
    assert client.list_people("ada")[0].face_count == 0
    client.delete_person(face.person_id)
    assert [person.name for person in client.list_people()] == ["Bo"]


def test_async_client_reads_concurrently_and_writes_spreadsheet(limited_server, tmp_path):
    path = SAMPLES / "number.png"

    async def read_files():
        async with AsyncClient(limited_server.url, STARTUP_KEY) as client:
            readings = client.read_many([path] * 5, checkpoint=tmp_path / "checkpoint")
            return await asyncio.gather(
                client.read_numbers(path), client.write_spreadsheet(readings, tmp_path / "a.csv")
            )

    reading, _ = asyncio.run(read_files())
    assert reading.text == "2027"
    assert [row[2] for row in read_csv((tmp_path / "a.csv").read_bytes())[1:]] == ["2027"] * 5


def test_blocking_client_works_inside_running_event_loop(client):
    async def classify_digits():  # as in a notebook
        return [result.label for result in client.classify_many([SAMPLES / "seven.png"] * 5, task="digits")]

    assert asyncio.run(classify_digits()) == ["7"] * 5
