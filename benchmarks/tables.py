"""Benchmarks table reading through a real server: exact values in the right cell, and time beside RapidOCR."""

import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx
import numpy as np

from app.evaluation.metrics import compute_calibration_error
from app.settings import Settings
from app.vision.documents import Document
from benchmarks.peer_servers import RAPIDOCR, RAPIDOCR_SPIN_SECONDS
from benchmarks.results import ResultsPage
from tests.support.images import encode_image
from tests.support.processes import start_fivesight
from tests.support.reading import fetch_response
from tests.support.tables import (
    TABLE_SETS,
    CellCounts,
    LabelledTable,
    compare_cells,
    list_spellings,
    load_table_set,
    score_table,
)


def _encode_for_peer(table: LabelledTable) -> bytes:
    """Return the file of `table`. A PDF is rendered first, since RapidOCR reads only images."""
    data = table.file.read_bytes()
    if table.file.suffix != ".pdf":
        return data
    return encode_image(Document(data, Settings()).decode_next_page().gray, "JPEG", quality=92)


def _count_values_in_text(table: LabelledTable, text: str) -> int:
    """Return how many of the values of `table` are words of `text`, in any position."""
    words = Counter(text.replace("·", ".").split())
    count = 0
    for expected in table.values.values():
        spelling = next((spelling for spelling in sorted(list_spellings(expected, table)) if words[spelling]), None)
        if spelling:
            words[spelling] -= 1
            count += 1
    return count


def _measure_set(name: str, client: httpx.Client, peer: httpx.Client) -> list[object]:
    """Return the result row for the test half of the set `name`. Requests alternate between the two servers."""
    counts = CellCounts()
    peer_count = 0
    latencies = []
    peer_latencies = []
    confidences = []
    is_correct = []
    for table in load_table_set(name, "test"):
        file = table.file.read_bytes()
        peer_file = _encode_for_peer(table)
        start_time = time.perf_counter()
        response = fetch_response(client, file)
        peer_start_time = time.perf_counter()
        peer_text = peer.post(RAPIDOCR.path, content=peer_file).raise_for_status().json()["text"]
        peer_latencies.append(time.perf_counter() - peer_start_time)
        latencies.append(peer_start_time - start_time)
        time.sleep(RAPIDOCR_SPIN_SECONDS)
        counts.update(score_table(table, response))
        peer_count += _count_values_in_text(table, peer_text)
        for result in compare_cells(table, fetch_response(client, file, threshold=0)):
            if result.outcome in ("right", "wrong", "invented"):
                confidences.append(result.cell["confidence"])
                is_correct.append(result.outcome == "right")
    mean_ms = 1e3 * statistics.mean(latencies)
    peer_mean_ms = 1e3 * statistics.mean(peer_latencies)
    return [
        f"`{name}`",
        counts.value_count,
        *(f"{percentage:.1f}" for percentage in counts.compute_percentages().values()),
        f"{compute_calibration_error(np.array(confidences), np.array(is_correct)):.3f}",
        f"{100 * peer_count / counts.value_count:.1f}",
        f"{mean_ms:.0f}",
        f"{peer_mean_ms:.0f}",
        f"{peer_mean_ms / mean_ms:.1f}x",
    ]


def main() -> None:
    page = ResultsPage("tables", "Tables")
    RAPIDOCR.install()
    with (
        tempfile.TemporaryDirectory() as home,
        start_fivesight(Path(home)) as server,
        server.create_client() as client,
        RAPIDOCR.serve(Path(home)) as peer_server,
        peer_server.create_client() as peer,
    ):
        warm_up_file = load_table_set(TABLE_SETS[0], "tuning")[0].file.read_bytes()
        fetch_response(client, warm_up_file)
        peer.post(RAPIDOCR.path, content=warm_up_file).raise_for_status()
        page.add_text(
            "Per cent of the labelled values, with default settings. A value is right only if its exact text, signs "
            "included, is in its own cell of one table, with one offset for the whole page. A value in an empty cell "
            "is wrong. A flagged cell is `uncertain` or `unreadable`, and a missed one is `empty` or `words`. The "
            "rainfall labels are values, so a leading zero or the point may be absent.",
            "The pages are the odd half of each set by file name; the even half served for development. The weather "
            "report is one page, so its rows are divided instead, and its layout was seen. The writers of the ten-year "
            "sheets also wrote cells that the networks are trained on.",
            "RapidOCR 3.10 has no cells, so its score is the values that occur anywhere in its text. Times are mean "
            "milliseconds a page through HTTP, one request at a time. RapidOCR gets each PDF already rendered.",
        )
        header = ["Set", "Values", "Right", "Wrong", "Flagged", "Missed", "Calibration error", "RapidOCR, anywhere"]
        header += ["Fivesight, ms", "RapidOCR, ms", "As fast"]
        page.add_table(header, [_measure_set(name, client, peer) for name in TABLE_SETS])
    page.write()


if __name__ == "__main__":
    main()
