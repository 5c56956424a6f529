"""Benchmarks reading with templates through a real server: accuracy, rejections, and CPU time against RapidOCR."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from PIL import Image, ImageOps

from benchmarks.peer_servers import RAPIDOCR
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home, serve
from tests.support.form_images import cover_rectangle
from tests.support.forms import FORM_SETS, LabelledForm, index_values, load_form_set, score_copy
from tests.support.images import encode_image
from tests.support.processes import ServerProcess
from tests.support.tables import CellCounts

_COVER_LEVELS = (255, 150, 20)
_COVER_MARGIN = 3  # pixels
_COVERED_CELL_STEP = 17  # so that covered cells of a table are apart


def _read_form(client: httpx.Client, form: LabelledForm, file: bytes) -> Any:
    response = client.post("/v1/digits/read", content=file, params={"template": form.name})
    return response.raise_for_status().json()["forms"][0]


def _measure_accuracy(client: httpx.Client, set_name: str, forms: list[LabelledForm]) -> list[list[object]]:
    """Return a table row for each half of the copies of `forms`."""
    rows: list[list[object]] = []
    for half in ("test", "tuning"):
        counts = CellCounts()
        cell_counts = CellCounts()
        for form in forms:
            for copy in (copy for copy in form.copies if copy.half == half):
                read_form = _read_form(client, form, copy.file.read_bytes())
                counts.update(score_copy(form, copy, read_form))
                cell_counts.update(score_copy(form, copy, read_form, by_cell=True))
        percentages = [*counts.compute_percentages().values(), cell_counts.compute_percentages()["wrong"]]
        rows.append([set_name, half, counts.value_count, *(f"{percentage:.1f}" for percentage in percentages)])
    return rows


def _count_other_forms(client: httpx.Client, forms: list[LabelledForm]) -> list[int]:
    """Read each reference with the templates before and after its own. Return the counts of all and aligned pages."""
    pairs = [(forms[(index + step) % len(forms)], form) for index, form in enumerate(forms) for step in (-1, 1)]
    results = [_read_form(client, template, form.reference.read_bytes())["aligned"] for template, form in pairs]
    return [len(results), sum(results)]


def _count_covered_values(client: httpx.Client, forms: list[LabelledForm]) -> list[int]:
    """Cover values on one copy of each of `forms`. Return the counts of all, and of those given as `ok` or `empty`."""
    statuses = []
    for form in forms:
        file = form.copies[0].file
        values = list(index_values(_read_form(client, form, file.read_bytes())).values())
        covered_values = values[:: _COVERED_CELL_STEP if len(values) > _COVERED_CELL_STEP else 1]
        page = np.array(ImageOps.exif_transpose(Image.open(file)).convert("L"))
        for index, value in enumerate(covered_values):
            box = value["box"]
            rectangle = (box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"])
            page = cover_rectangle(page, rectangle, _COVER_LEVELS[index % len(_COVER_LEVELS)], _COVER_MARGIN)
        read_values = index_values(_read_form(client, form, encode_image(page)))
        statuses += [read_values.get(value["name"], {}).get("status") for value in covered_values]
    return [len(statuses), sum(status in ("ok", "empty") for status in statuses)]


def _measure_cpu_seconds(server: ServerProcess, send_request: Callable[[], object]) -> float:
    def get_cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in server.list_processes())

    initial_seconds = get_cpu_seconds()
    send_request()
    return get_cpu_seconds() - initial_seconds


def _compare_cpu_time(
    server: ServerProcess, client: httpx.Client, peer: ServerProcess, form: LabelledForm
) -> list[str]:
    """Return the table cells for the first copy of `form`, which each server reads once before it is timed."""
    file = form.copies[0].file.read_bytes()
    _read_form(client, form, file)
    seconds = _measure_cpu_seconds(server, lambda: _read_form(client, form, file))
    with peer.create_client() as peer_client:
        peer_client.post(RAPIDOCR.path, content=file).raise_for_status()
        peer_seconds = _measure_cpu_seconds(peer, lambda: peer_client.post(RAPIDOCR.path, content=file))
    return [f"{seconds:.2f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.1f}x"]


def main() -> None:
    page = ResultsPage("forms", "Forms")
    form_sets = {name: load_form_set(name) for name in FORM_SETS}
    all_forms = [form for forms in form_sets.values() for form in forms]
    timed_forms = {name: max(forms, key=lambda form: len(form.copies)) for name, forms in form_sets.items()}
    RAPIDOCR.install()
    with create_home() as home, serve(home, workers=1) as (server, client), RAPIDOCR.serve(Path(home)) as peer:
        for form in all_forms:
            parts = {"file": form.reference.read_bytes(), "definition": json.dumps(form.definition).encode()}
            client.put(f"/v1/templates/{form.name}", files=parts).raise_for_status()
        page.add_text(
            "## Accuracy",
            "In per cent of the values. Each design's first copy is its reference, and is not scored. A misread value "
            "on a form whose check fails counts as flagged; in the last column, only if it is in that check. "
            "[The manual](../forms.md#how-it-was-measured) says what each set is.",
        )
        page.add_table(
            ["Set", "Half", "Values", "Right", "Wrong", "Flagged", "Missed", "Wrong outside failed checks"],
            [row for name, forms in form_sets.items() for row in _measure_accuracy(client, name, forms)],
        )

        page.add_text("## Rejections", "Most other forms are other editions of the rainfall sheet. Covers are drawn.")
        rows = [
            ["Pages of other forms that gave values", *_count_other_forms(client, all_forms)],
            ["Covered values given as `ok` or `empty`", *_count_covered_values(client, list(timed_forms.values()))],
        ]
        page.add_table(["Error", "Tried", "Errors"], rows)

        page.add_text(
            "## CPU time", "Seconds of each server for one page, with decoding, alignment and any busy-waiting."
        )
        page.add_table(
            ["Page", "Fivesight", "RapidOCR", "As fast"],
            [[name, *_compare_cpu_time(server, client, peer, form)] for name, form in timed_forms.items()],
        )
    page.write()


if __name__ == "__main__":
    main()
