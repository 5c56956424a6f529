"""Batching, precision and placement on a simulated GPU, in one process."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from app.ocr.predictor import OcrPredictor, ReadOptions
from app.people.recognition import embed_detected_faces
from app.runtime import devices
from app.runtime.catalog import Catalog
from app.runtime.face_pack import FacePack
from app.runtime.gpu import conversion, host, server
from app.runtime.model import Model
from app.runtime.parallel import map_ordered
from app.runtime.placement import open_runner
from app.settings import Settings
from app.vision.decode import Picture, open_picture
from app.vision.documents import Document
from tests.support.environment import require_directory
from tests.support.images import SAMPLES
from tests.support.processes import wait_until
from tests.support.simulated_gpu import SimulatedGpu

LARGE_COLUMN_COUNT = 100


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    simulated_gpu = SimulatedGpu(tmp_path)
    simulated_gpu.install(monkeypatch)
    cached_functions = (devices.choose_device, devices._load_cuda, host.get_gpu_host)
    for function in cached_functions:
        function.cache_clear()
    yield simulated_gpu
    simulated_gpu.may_run.set()
    for function in cached_functions:
        function.cache_clear()


def open_graph(body, *, signature="float[n, w] x) => (float[n, m] y", device="cuda", input_type=np.float32, **weights):
    """Return a runner, warmed on rows of 4 values, of the graph from x to y whose ONNX text is `body`."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> test ({signature}) {{ {body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    graph = model.SerializeToString()
    return open_runner("test", graph, lambda: graph, device, [np.zeros((1, 4), input_type)])


def make_row(value, width=4, dtype=np.float32):
    return np.full((1, width), value, dtype)


def run_while_busy(gpu, calls):
    """Run the first of `calls`, each (runner, batch), and queue the others meanwhile. Return a future for each."""
    gpu.clear_calls()
    gpu.may_run.clear()
    with ThreadPoolExecutor(len(calls)) as pool:
        try:
            futures = []
            for index, (runner, batch) in enumerate(calls):
                futures.append(pool.submit(runner.run, batch))
                wait_until(lambda index=index: count_scheduled_calls(gpu) == index + 1)
        finally:
            gpu.may_run.set()
    return futures


def count_scheduled_calls(gpu):
    running_count = len(gpu.list_calls())
    return running_count and running_count + host.get_gpu_host("cuda").scheduler.waiting_count


def test_lone_call_does_not_wait_for_a_batch(gpu):
    runner = open_graph("y = Neg(x)")
    gpu.clear_calls()
    assert runner.run(make_row(3))[0].tolist() == [[-3] * 4]
    assert gpu.list_batch_sizes() == [1]


def test_waiting_calls_share_a_padded_batch_and_receive_their_own_rows(gpu):
    runner = open_graph("y = Neg(x)")
    batches = [make_row(1), make_row(2), np.vstack([make_row(3), make_row(4)]), make_row(5)]
    futures = run_while_busy(gpu, [(runner, batch) for batch in batches])
    assert [future.result()[0].tolist() for future in futures] == [(-batch).tolist() for batch in batches]
    assert gpu.list_batch_sizes() == [1, 8]


def test_calls_are_grouped_by_graph_and_shape_oldest_first(gpu):
    negate = open_graph("y = Neg(x)")
    double = open_graph("y = Add(x, x)")
    calls = [(negate, make_row(1)), *[(negate, make_row(1, width=5)), (double, make_row(1)), (negate, make_row(1))] * 2]
    futures = run_while_busy(gpu, calls)
    assert [future.result()[0][0, 0] for future in futures] == [-1, -1, 2, -1, -1, 2, -1]
    assert [call["shape"] for call in gpu.list_calls()] == [[1, 4], [2, 5], [8, 4], [8, 4]]


def test_large_call_is_split_into_bounded_batches(gpu):
    runner = open_graph("y = Neg(x)")
    gpu.clear_calls()
    rows = np.arange(70 * 4, dtype=np.float32).reshape(70, 4)
    assert np.array_equal(runner.run_unbatched(list(rows)), -rows)
    assert gpu.list_batch_sizes() == [32, 32, 8]


def test_invalid_call_fails_alone(gpu):
    table = np.arange(256, dtype=np.float32)
    signature = "int64[n, 4] x) => (float[n, 4] y"
    runner = open_graph("y = Gather(table, x)", signature=signature, input_type=np.int64, table=table)
    _, first, invalid, last = run_while_busy(
        gpu, [(runner, make_row(index, dtype=np.int64)) for index in (0, 1, 999, 2)]
    )
    assert "out of data bounds" in str(invalid.exception())
    assert [first.result()[0][0, 0], last.result()[0][0, 0]] == [1, 2]


def test_graph_that_mixes_rows_never_gets_a_batch(gpu):
    body = "mean = ReduceMean(x, axes) y = Sub(x, mean)"
    runner = open_graph(body, signature="float[1, 4] x) => (float[1, 4] y", axes=np.array([0]))
    gpu.clear_calls()
    assert not np.any(runner.run_unbatched([make_row(1)[0], make_row(9)[0]]))
    assert gpu.list_batch_sizes() == [1, 1]


def test_graph_is_loaded_once_and_unloaded_with_its_last_user(gpu):
    runners = [open_graph("y = Neg(x)") for _ in range(3)]
    assert len(gpu.sessions) == 3  # for batches of 1, 8 and 32
    runners.clear()
    wait_until(lambda: not gpu.sessions)


def test_parallel_map_does_not_fork_away_from_the_device(gpu):
    runner = open_graph("y = Neg(x)")
    assert list(map_ordered(lambda value: runner.run(make_row(value))[0][0, 0], [1, 2], "fork")) == [-1, -2]


def test_hung_device_is_reported(gpu, monkeypatch):
    runner = open_graph("y = Neg(x)")
    gpu_server = server.GpuServer(host.get_gpu_host("cuda"))
    monkeypatch.setattr(server, "MAX_TASK_SECONDS", 0)
    wait_until(lambda: not gpu_server.has_failed)
    gpu.may_run.clear()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(runner.run, make_row(1))
        try:
            wait_until(lambda: gpu_server.has_failed)
        finally:
            gpu.may_run.set()


@pytest.fixture
def open_product(gpu, monkeypatch):
    """A function that opens a product with constant weights. From `LARGE_COLUMN_COUNT` columns it counts as large."""
    monkeypatch.setattr(conversion, "_MIN_FLOAT16_WEIGHT_COUNT", 4 * LARGE_COLUMN_COUNT)
    return lambda weight, column_count: open_graph("y = MatMul(x, w)", w=np.full((4, column_count), weight, np.float32))


@pytest.mark.parametrize(
    ("weight", "column_count", "uses_float16"),
    [
        (0.1, LARGE_COLUMN_COUNT, True),
        (0.1, 10, False),
        (1e4, LARGE_COLUMN_COUNT, False),
        (1e-8, LARGE_COLUMN_COUNT, False),
    ],
    ids=["large", "small", "overflows", "underflows"],
)
def test_float16_is_used_for_large_graph_whose_outputs_it_preserves(open_product, weight, column_count, uses_float16):
    runner = open_product(weight, column_count)
    assert runner.uses_float16 == uses_float16
    assert runner.run(make_row(2))[0][0, 0] == pytest.approx(8 * weight, rel=1e-3)


def test_overflow_after_load_switches_graph_to_float32(open_product):
    runner = open_product(1, LARGE_COLUMN_COUNT)
    assert runner.uses_float16
    assert runner.run(make_row(30_000))[0][0, 0] == 120_000
    assert not runner.uses_float16


@pytest.mark.parametrize(("core_count", "expected_device"), [(2, "cuda"), (4, "cpu")])
def test_auto_device_compares_throughput(gpu, monkeypatch, core_count, expected_device):
    """An image takes 1 s on a core, and a call 10 s on the GPU. So a batch of 32 has the throughput of 3.2 cores."""
    ticks = itertools.count()
    monkeypatch.setattr(host, "perf_counter", lambda: next(ticks) + 9 * len(gpu.list_calls()))
    monkeypatch.setattr(host, "cpu_count", lambda: core_count)
    assert open_graph("y = Neg(x)", device="auto").device == expected_device


@pytest.mark.parametrize("variable", ["FIVESIGHT_FACE_PACK", "FIVESIGHT_TEST_SECOND_FACE_PACK"])
def test_faces_of_a_photo_are_refined_in_one_call_and_embedded_in_one(gpu, samples, variable):
    pack_directory = require_directory(variable)
    pack = FacePack(pack_directory, "cuda")
    face = open_picture(samples["face"]).opaque(100)
    image_faces = pack.find_faces(Picture.from_pixels(np.hstack([face, face[:, ::-1], face // 2])))
    gpu.clear_calls()
    faces = embed_detected_faces(pack, image_faces).faces
    crops = [face.crop for face in faces]
    embeddings = [face.embedding for face in faces]
    assert [call["shape"] for call in gpu.list_calls()] == [[8, 96, 96, 3], [8, 112, 112, 3]]
    assert len(embeddings) == 3
    assert np.array(embeddings) == pytest.approx(
        np.array(FacePack(pack_directory, "cpu").embed_crops(crops)), abs=0.002
    )


def test_table_page_takes_at_most_15_calls(gpu, tmp_path):
    settings = Settings(home=tmp_path, device="cuda")
    catalog = Catalog(settings)
    predictor = OcrPredictor.from_catalog(catalog, lambda name: catalog.open(name, Model), ReadOptions())
    warmed_shapes = [call["shape"] for call in gpu.list_calls()]
    gpu.clear_calls()
    assert predictor.read_document(Document((SAMPLES / "table.jpg").read_bytes(), settings))["tables"]
    assert len(gpu.list_calls()) <= 15
    assert all(call["shape"] in warmed_shapes for call in gpu.list_calls())
