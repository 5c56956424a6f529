"""Storing templates: the routes in both databases, the commands, and backups."""

import base64
import contextlib
import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
from PIL import Image

from app.ocr.forms.definition import TemplateDefinition
from app.ocr.forms.errors import TooManyTemplatesError
from app.ocr.forms.store import MAX_TEMPLATE_COUNT, ReferenceImage, TemplateStore
from app.settings import Settings
from app.storage.backups import restore, write_backup
from app.storage.database import Database
from tests.support.api import assert_problem
from tests.support.commands import run_command
from tests.support.form_images import DEFINITION, SCAN_COUNT, VALUES, render_form, write_scans
from tests.support.images import encode_image
from tests.support.page_images import create_blank_page, encode_document

ROUTE = "/v1/templates/visitors"
READ_ROUTE = "/v1/digits/read?template=visitors"
FORM = encode_image(render_form())
ONE_FIELD = {"fields": DEFINITION["fields"][:1], "checks": []}
SMALL_IMAGE = ReferenceImage(encode_document([create_blank_page(64, 64)], "PNG"), (64, 64))


def put_template(client, definition=ONE_FIELD, image=FORM, route=ROUTE):
    return client.put(route, files={"file": image, "definition": ("definition.json", json.dumps(definition))})


@pytest.fixture(scope="module")
def owner(deployment):
    """A client of the collection `owner`, which has the template `visitors`."""
    with deployment.server.create_client(deployment.create_key("owner")) as client:
        put_template(client).raise_for_status()
        yield client


def test_template_is_listed_with_its_definition_and_reference(owner):
    template = owner.get(ROUTE).json()
    assert (template["definition"], template["width"], template["height"]) == (ONE_FIELD, 940, 1200)
    assert owner.get("/v1/templates").json() == {"templates": [template]}
    assert Image.open(io.BytesIO(owner.get(f"{ROUTE}/reference").content)).size == (940, 1200)


def test_other_collection_cannot_see_use_or_delete_template(owner, api):
    assert api.get("/v1/templates").json() == {"templates": []}
    for response in (
        api.get(ROUTE),
        api.get(f"{ROUTE}/reference"),
        api.delete(ROUTE),
        api.post(READ_ROUTE, content=FORM),
    ):
        assert_problem(response, 404, "unknown_template")


def test_identify_only_key_reads_with_template_but_cannot_manage_it(owner, deployment):
    with deployment.server.create_client(deployment.create_key("owner", may_manage=False)) as client:
        assert client.post(READ_ROUTE, content=FORM).json()["text"] == "42"
        assert_problem(client.get(f"{ROUTE}/reference"), 403, "forbidden")


def test_keyless_local_request_cannot_use_templates(client):
    review = client.post("/v1/digits/review?template=visitors", json={"files": []})
    for response in (client.get("/v1/templates"), client.post(READ_ROUTE, content=FORM), review):
        assert_problem(response, 401, "unauthorized")


def test_replaced_and_deleted_template_takes_effect_at_once(api):
    api.put(ROUTE, json={"image": base64.b64encode(FORM).decode(), "definition": ONE_FIELD}).raise_for_status()
    api.put(ROUTE, json={"definition": {"fields": DEFINITION["fields"][1:2]}}).raise_for_status()
    assert api.post(READ_ROUTE, content=FORM).json()["text"] == "135"
    assert api.delete(ROUTE).status_code == 204
    assert_problem(api.post(READ_ROUTE, content=FORM), 404, "unknown_template")


def test_invalid_upload_is_rejected(api):
    assert_problem(api.put(ROUTE, content=FORM), 400, "malformed_request", "definition")
    assert_problem(put_template(api, {"fields": []}), 422, "bad_template", "at fields")
    assert_problem(put_template(api, image=encode_image(create_blank_page(300, 300))), 422, "bad_template", "300 x 300")
    assert_problem(put_template(api, image=encode_image(create_blank_page())), 422, "bad_template", "too little print")
    assert_problem(put_template(api, route="/v1/templates/a%00"), 422, "bad_option", "name")
    assert_problem(api.get("/v1/templates/a%00"), 404, "unknown_template")


def test_full_collection_accepts_only_replacements(tmp_path):
    definition = TemplateDefinition.model_validate(ONE_FIELD)
    with contextlib.closing(Database(tmp_path / "people.db")) as database:
        store = TemplateStore(database, "default")
        for index in [*range(MAX_TEMPLATE_COUNT), 0]:
            store.save_template(f"form {index}", definition, SMALL_IMAGE)
        with pytest.raises(TooManyTemplatesError):
            store.save_template("one more", definition, SMALL_IMAGE)


def test_concurrent_saves_respect_limit(new_database, tmp_path, monkeypatch):
    monkeypatch.setattr("app.ocr.forms.store.MAX_TEMPLATE_COUNT", 1)
    definition = TemplateDefinition.model_validate(ONE_FIELD)
    thread_count = 4
    barrier = threading.Barrier(thread_count)
    with contextlib.closing(Database.from_settings(Settings(home=tmp_path, database_url=new_database()))) as database:
        stores = [TemplateStore(database, f"collection {index}") for index in range(5)]

        def save_templates(name):
            for store in stores:
                barrier.wait(timeout=60)
                with contextlib.suppress(TooManyTemplatesError):
                    store.save_template(name, definition, SMALL_IMAGE)

        with ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(save_templates, map(str, range(thread_count))))
        assert [len(store.list_templates()) for store in stores] == [1] * len(stores)


def test_backup_restores_template(new_database, tmp_path):
    source, target = (
        Database.from_settings(Settings(home=tmp_path / name, database_url=new_database())) for name in "ab"
    )
    with contextlib.closing(source), contextlib.closing(target):
        template = TemplateStore(source, "c").save_template(
            "é", TemplateDefinition.model_validate(DEFINITION), SMALL_IMAGE
        )
        write_backup(source, tmp_path / "backup.db")
        restore(target, tmp_path / "backup.db", tmp_path)
        assert TemplateStore(target, "c").get_template_with_image("é") == (template, SMALL_IMAGE)


def test_commands_create_template_from_pdf_and_resume_spreadsheet(tmp_path):
    def run(*arguments, **options):
        return run_command(tmp_path / "home", "fivesight", *arguments, **options)

    definition = {"fields": DEFINITION["fields"][:3], "checks": DEFINITION["checks"][:1]}
    (tmp_path / "definition.json").write_text(json.dumps(definition))
    (tmp_path / "blank.pdf").write_bytes(encode_document([render_form({}, [])], "PDF", resolution=200))
    miscounted, correct, output = tmp_path / "a.png", tmp_path / "b.png", tmp_path / "forms.xlsx"
    miscounted.write_bytes(encode_image(render_form({**VALUES, "total": "178"})))
    correct.write_bytes(FORM)

    run("templates", "create", "visitors", tmp_path / "blank.pdf", "--definition", tmp_path / "definition.json")
    assert json.loads(run("templates", "show", "visitors").stdout) == definition

    run("read", miscounted, "--template", "visitors", "--output", output)
    run("read", miscounted, correct, "--template", "visitors", "--output", output, "--resume")
    worksheet = openpyxl.load_workbook(output).active
    assert [row[4:6] for row in worksheet.values] == [("total", "checks"), (178, "failed"), (177, "passed")]
    assert worksheet["E2"].fill.patternType == "solid"

    run("templates", "delete", "visitors")
    assert "visitors" not in run("templates", "list").stdout


def test_commands_turn_twelve_scans_into_corrected_xlsx(tmp_path):
    def run(*arguments):
        return run_command(tmp_path / "home", "fivesight", *arguments)

    scans = write_scans(tmp_path / "scans")
    output = tmp_path / "visitors.xlsx"
    definition = {"fields": DEFINITION["fields"][:3], "checks": DEFINITION["checks"][:1]}
    (tmp_path / "definition.json").write_text(json.dumps(definition))
    run("templates", "create", "visitors", scans[0], "--definition", tmp_path / "definition.json")
    run("read", *scans[:-1], "--template", "visitors", "--output", output)

    workbook = openpyxl.load_workbook(output)
    [failed_row] = [row for row in workbook.active.iter_rows() if row[5].value == "failed"]
    failed_row[4].value = 177
    workbook.save(output)
    run("read", *scans, "--template", "visitors", "--output", output, "--resume")
    rows = list(openpyxl.load_workbook(output).active.values)[1:]
    assert [row[2:5] for row in rows] == [(42, 135, 177)] * SCAN_COUNT
