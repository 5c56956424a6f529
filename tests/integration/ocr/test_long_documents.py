"""The scheduling and the memory of long documents.

The server runs in this process, so that a prepared response can replace the minutes of recognition.
"""

import asyncio
import contextlib
import csv
import functools
import io
import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openpyxl
import pytest
import uvicorn

from app.main import create_app
from app.ocr.predictor import OcrPredictor
from app.settings import MIB, Settings
from app.storage.keys import Grant, create_key
from tests.integration.ocr.conftest import READ_ROUTE
from tests.support import page_images
from tests.support.images import encode_image
from tests.support.processes import wait_until

PAGE_COUNT = 50
ROW_COUNT = 80
COLUMN_COUNT = 10
DIGITS_PER_NUMBER = 5


@functools.cache
def build_dense_page():
    """Return the response for a page with one full table. Its values are random, so they compress as real ones do."""
    rng = random.Random(0)
    page_number = 1

    def build_fields(row, column, **fields):
        box = {"x": 160 * column + rng.randrange(99), "y": 28 * row + rng.randrange(9), "width": 70, "height": 20}
        return {"confidence": round(rng.random(), 6), "box": box, **fields}

    lines = []
    cells = []
    digits = []
    for row in range(ROW_COUNT):
        numbers = []
        for column in range(COLUMN_COUNT):
            text = str(rng.randrange(10 ** (DIGITS_PER_NUMBER - 1), 10**DIGITS_PER_NUMBER))
            numbers.append(build_fields(row, column, text=text) | {"column": column})
            cells.append(numbers[-1] | {"row": row, "status": "ok"})
            for label in text:
                candidates = [{"label": label, "score": round(rng.random(), 6)} for _ in range(3)]
                fields = {"model": "number-reader", "label": label, "reason": None, "candidates": candidates}
                digits.append(build_fields(row, column, page=page_number, **fields))
        text = " ".join(number["text"] for number in numbers)
        lines.append(build_fields(row, 0, page=page_number, text=text, numbers=numbers, in_table=True))
    table = {"box": lines[0]["box"], "row_count": ROW_COUNT, "column_count": COLUMN_COUNT, "cells": cells}
    return {
        "model": "number-reader",
        "text": "\n".join(line["text"] for line in lines),
        "confidence": 0.0,
        "reason": None,
        "lines": lines,
        "tables": [{"page": page_number, **table}],
        "digits": digits,
        "pages": [{"page": page_number, "width": 1700, "height": 2300, "angle": 0}],
    }


def encode_blank_document(page_count, edge=16):
    return page_images.encode_document(
        [np.full((edge, edge), 245, np.uint8)] * page_count, "TIFF", compression="packbits"
    )


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    return create_app(Settings(home=tmp_path_factory.mktemp("home"), device="cpu", workers=1000))  # one thread a queue


@pytest.fixture(scope="module")
def create_client(app):
    """A function that returns a client with a key of the given collection."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.ExitStack() as clients:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=asyncio.run, args=(server.serve([listener]),))
        thread.start()

        def create(collection):
            headers = {"X-API-Key": create_key(app.state.service.database, Grant(collection, True))[1]}
            return clients.enter_context(httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False))

        try:
            wait_until(lambda: server.started)
            yield create
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def page_gate(monkeypatch):
    """Makes each page's job wait for one `release` of the returned semaphore, and counts them in `started_count`."""
    gate = threading.Semaphore(0)
    gate.started_count = 0
    read_next_page = OcrPredictor.read_next_page

    def read_after_release(predictor, document):
        gate.started_count += 1
        gate.acquire()
        return read_next_page(predictor, document)

    monkeypatch.setattr(OcrPredictor, "read_next_page", read_after_release)
    yield gate
    gate.release(1000)


def count_json_numbers(body):
    reading = json.loads(body)
    assert len(reading["digits"]) == DIGITS_PER_NUMBER * len(reading["text"].split())
    return sum(len(table["cells"]) for table in reading["tables"])


def count_xlsx_numbers(body):
    with contextlib.closing(openpyxl.load_workbook(io.BytesIO(body), read_only=True)) as workbook:
        return sum(isinstance(value, int) for row in workbook.active.values for value in row[2:])


NUMBER_COUNTERS = {
    "json": count_json_numbers,
    "jsonl": lambda body: sum(map(count_json_numbers, body.splitlines())),
    "csv": lambda body: sum(text.isdigit() for row in csv.reader(body.decode().splitlines()) for text in row[2:]),
    "xlsx": count_xlsx_numbers,
}


@pytest.mark.parametrize("output_format", NUMBER_COUNTERS)
def test_dense_ledger_fits_the_budget_beside_other_uploads(app, create_client, monkeypatch, output_format):
    def read_dense_page(predictor, document):
        page_number = document.decode_next_page().number
        page = build_dense_page()
        return page | {
            key: [item | {"page": page_number} for item in page[key]] for key in ("lines", "tables", "pages")
        }

    monkeypatch.setattr(OcrPredictor, "read_next_page", read_dense_page)
    budget = app.state.service.admission.byte_budget
    other_upload_bytes = 2 * Settings().max_request_bytes - 4 * MIB
    monkeypatch.setattr(budget, "max_bytes", budget.max_bytes - other_upload_bytes)
    response = create_client("a").post(
        READ_ROUTE, params={"format": output_format}, content=encode_blank_document(PAGE_COUNT)
    )
    assert NUMBER_COUNTERS[output_format](response.raise_for_status().content) == PAGE_COUNT * ROW_COUNT * COLUMN_COUNT


def test_large_request_waits_for_one_page_of_another_collections_documents(app, create_client, page_gate):
    admission = app.state.service.admission
    document = encode_blank_document(3, edge=1500)
    photo = encode_image(np.full((1500, 1500, 3), 245, np.uint8))
    with ThreadPoolExecutor(3) as pool:
        try:
            documents = [pool.submit(create_client("a").post, READ_ROUTE, content=document) for _ in range(2)]
            wait_until(lambda: page_gate.started_count == 1 and admission.waiting_count == 1)
            page_gate.release(2)  # both first pages
            wait_until(lambda: page_gate.started_count == 3 and admission.waiting_count == 1)
            photo_response = pool.submit(create_client("b").post, "/v1/photos/classify", content=photo)
            wait_until(lambda: admission.waiting_count == 2)
            page_gate.release()
            assert photo_response.result().status_code == 200
        finally:
            page_gate.release(6)
        assert [len(response.result().json()["pages"]) for response in documents] == [3, 3]


def test_jsonl_line_is_sent_before_the_next_page_is_read(create_client, page_gate):
    page_gate.release()
    with create_client("a").stream(
        "POST", READ_ROUTE, params={"format": "jsonl"}, content=encode_blank_document(2)
    ) as response:
        lines = response.iter_lines()
        assert json.loads(next(lines))["page"] == 1
        page_gate.release()
        assert [json.loads(line)["page"] for line in lines] == [2]


@pytest.mark.parametrize("output_format", ["json", "jsonl"])
def test_disconnect_stops_the_remaining_pages(app, create_client, page_gate, output_format):
    client = create_client("a")
    body = encode_blank_document(PAGE_COUNT)
    head = f"POST {READ_ROUTE}?format={output_format} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    page_gate.release()
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(f"{head}X-API-Key: {client.headers['X-API-Key']}\r\n\r\n".encode() + body)
        wait_until(lambda: page_gate.started_count == 2)
    client.get("/health/live")  # the event loop has then seen the disconnect
    page_gate.release(PAGE_COUNT)
    wait_until(lambda: app.state.service.admission.byte_budget.used_bytes == 0)
    assert page_gate.started_count == 2
