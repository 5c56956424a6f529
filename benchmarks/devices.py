"""Checks and times every model, a real server and training on each available device, with mosec on CUDA as a peer.

It needs no data set, and torch only for training. To include the face pack, DINOv2 and SigLIP, first run
`fivesight pull` and `fivesight pull labels`.
"""

import functools
import importlib.util
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from loky import cpu_count, get_reusable_executor

from app.errors import StartupError
from app.few_shot import dinov2
from app.runtime.card import GRAPH_FILE, TEXT_GRAPH_FILE, read_card
from app.runtime.devices import choose_device
from app.runtime.face_manifest import get_pack_directory, is_pack_installed
from app.runtime.face_pack import FacePack
from app.runtime.model_directories import list_model_directories
from app.runtime.runner import Array, Runner
from app.settings import MIB, ZERO_SHOT_MODEL_NAME, Device, Settings
from benchmarks.peer_servers import MOSEC_CUDA
from benchmarks.results import ResultsPage
from benchmarks.servers import create_home, serve, wait_until_idle
from benchmarks.steps import Steps, run_steps
from benchmarks.timing import measure_command, measure_ms
from benchmarks.workloads import make_workload
from benchmarks.wrk import run_wrk
from tests.support.device_agreement import (
    DeviceComparison,
    compare_face_embeddings,
    compare_with_cpu,
    make_sample_inputs,
    open_graph_file,
)
from tests.support.images import SAMPLES, compose_digit_line, encode_image
from tests.support.load import Workload
from tests.support.processes import BIN, ServerProcess, build_environment
from training.data.handwriting import generate_digits

_DEVICES: tuple[Device, ...] = ("cpu", "cuda", "webgpu")
_DEVICES_AND_MAX_WORKERS: tuple[tuple[Device, int], ...] = (
    ("cpu", 8),
    ("auto", 8),
    ("cuda", 1),
    ("cuda", 8),
    ("webgpu", 8),
)
_REQUESTS = {
    "Digit": ("/v1/digits/recognize", "seven.png", '"label":"7"'),
    "Page": ("/v1/digits/read", "table.jpg", '"text":"'),
    "Photo": ("/v1/photos/classify", "beach.jpg", '"label":"beach"'),
    "Taught photo": ("/v1/photos/classify?model=mine", "beach.jpg", '"label":"beach.jpg"'),
    "Labels": ("/v1/photos/classify?labels=beach&labels=bus", "beach.jpg", '"label":"beach"'),
    "Face": ("/v1/people/identify", "face.png", '"label":"Sample"'),
}
"""The path, the sample file and the expected substring of the response, by column title."""
_TASK_BY_METHOD = {"cnn": "digits", "pso-cnn": "digits", "mobilenet": "photos", "qcnn": "photos", "matrix-net": "faces"}
_BATCH_SIZE = 32
_TIMING_COUNT = 3
_CONNECTION_COUNT = 64
_LOAD_SECONDS = 4
_TRAINING_IMAGE_COUNT = 200


def _check_device(device: Device) -> str:
    """Return why `device` is unavailable, or "" if it works."""
    try:
        choose_device(device)
    except StartupError as error:
        return f"Not run: {error}"
    return ""


def _measure_runner(runner: Runner, row: Array) -> list[str]:
    """Return table cells with the milliseconds of `runner` for the input `row`: alone, and in a batch."""
    cells = []
    for batch_size in (1, _BATCH_SIZE):
        milliseconds = min(measure_ms(runner.run_unbatched, [row] * batch_size) for _ in range(_TIMING_COUNT))
        cells.append(f"{milliseconds / batch_size:.3f}")
    return cells


def _format_comparison(comparison: DeviceComparison) -> list[str]:
    return ["Yes" if comparison.uses_float16 else "", f"{comparison.difference:.0e}"]


def _measure_graph(graph_path: Path, device: Device) -> list[str]:
    card = read_card(graph_path.parent)
    runner = open_graph_file(graph_path, device)
    title = f"`{card.name}`" + ("" if graph_path.name == GRAPH_FILE else ", first stage")
    timings = _measure_runner(runner, make_sample_inputs(card)[0])
    return [title, device, *timings, *_format_comparison(compare_with_cpu(graph_path, runner))]


def _measure_face_pack(directory: Path, device: Device) -> list[str]:
    pack = FacePack(directory, device)
    timings = _measure_runner(pack.embedder.runner, make_sample_inputs(pack.embedder.card)[0])
    comparison = compare_face_embeddings(pack, directory)
    return [f"`{pack.manifest.name}`, embedder", device, *timings, *_format_comparison(comparison)]


def _measure_models(device: Device) -> list[list[str]]:
    """Return a table row for each installed graph and for the face pack, on `device`."""
    paths = (
        path for directory in list_model_directories(Settings()).values() for path in sorted(directory.glob("*.onnx"))
    )
    rows = [_measure_graph(path, device) for path in paths if path.name != TEXT_GRAPH_FILE]
    pack_directory = get_pack_directory(Settings())
    return [*rows, _measure_face_pack(pack_directory, device)] if is_pack_installed(pack_directory) else rows


def _measure_server(device: Device, worker_count: int) -> dict[str, Any]:
    """Load a server and check each response. Return its table row, and the text that it reads on the sample page."""
    pack_directory = get_pack_directory(Settings())
    model_names = list_model_directories(Settings())
    has_siglip = ZERO_SHOT_MODEL_NAME in model_names
    can_measure = {"Face": is_pack_installed(pack_directory), "Labels": has_siglip}
    row: list[object] = [device, worker_count]
    with (
        create_home(with_dinov2=dinov2.NAME in model_names, with_siglip=has_siglip) as home,
        serve(home, face_pack=pack_directory, device=device, workers=worker_count) as (server, client),
    ):
        for name in ("beach.jpg", "table.jpg"):
            client.post(f"/v1/models/mine/examples?label={name}", content=(SAMPLES / name).read_bytes())
        client.post("/v1/people/enroll?name=Sample", content=(SAMPLES / "face.png").read_bytes())
        text = client.post("/v1/digits/read", content=(SAMPLES / "table.jpg").read_bytes()).json()["text"]
        for title, (path, file_name, expected) in _REQUESTS.items():
            workload = make_workload(path, [(SAMPLES / file_name).read_bytes()], expected=[expected])
            row.append(_measure_requests(server, workload) if can_measure.get(title, True) else "")
        row += [f"{server.startup_seconds:.1f}", f"{server.measure_pss_mb():,.0f}", _query_gpu_memory()]
    return {"row": row, "text": text}


def _measure_peer(configuration: str) -> list[object]:
    """Return the row of the servers' table for mosec on CUDA with `configuration`. It runs only the full MobileNet."""
    MOSEC_CUDA.install()
    _, file_name, _ = _REQUESTS["Photo"]
    workload = Workload(MOSEC_CUDA.path, [(SAMPLES / file_name).read_bytes()], expected=['"beach"'])
    with create_home() as home, MOSEC_CUDA.serve(home, configuration) as server:
        cells = [_measure_requests(server, workload) if title == "Photo" else "" for title in _REQUESTS]
        return [
            f"mosec, {configuration}",
            cpu_count(),
            *cells,
            "",
            f"{server.measure_pss_mb():,.0f}",
            _query_gpu_memory(),
        ]


def _measure_requests(server: ServerProcess, workload: Workload) -> str:
    """Return a table cell with the rate and the latency of `workload` on `server`. Raise if any request fails."""
    run_wrk(server.port, workload, connections=_CONNECTION_COUNT, seconds=3)  # some graphs load on first use
    wait_until_idle(server)
    serial = run_wrk(server.port, workload, connections=1, seconds=2)
    loaded = run_wrk(server.port, workload, connections=_CONNECTION_COUNT, seconds=_LOAD_SECONDS)
    wait_until_idle(server)
    if serial.has_failures or loaded.has_failures:
        raise RuntimeError(f"{workload.path} failed: {serial}, {loaded}\n{server.log_path.read_text()[-2000:]}")
    return f"{loaded.rate:,.0f} ({serial.median_ms:.1f})"


def _query_gpu(field: str) -> str:
    """Return nvidia-smi's `field` for the first GPU, or "" without an NVIDIA driver."""
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).splitlines()[0]


def _query_gpu_memory() -> str:
    """Return a table cell with the GPU memory in use, in MB."""
    used_mib = _query_gpu("memory.used")
    return f"{int(used_mib) * MIB / 1e6:,.0f}" if used_mib else ""


def _write_training_data(home: Path) -> None:
    """Write synthetic digits by class into `home`/digits, and labelled four-digit lines of them into `home`/lines."""
    digits = generate_digits(_TRAINING_IMAGE_COUNT, seed=1)
    images = [255 - np.dstack([np.asarray(source)] * 3) for source in digits.sources]
    for index, (pixels, label) in enumerate(zip(images, digits.labels, strict=True)):
        (home / f"digits/{label}").mkdir(parents=True, exist_ok=True)
        (home / f"digits/{label}/{index}.png").write_bytes(encode_image(pixels))
    rng = np.random.default_rng(0)
    (home / "lines").mkdir()
    with (home / "lines/labels.csv").open("w") as label_file:
        for line_index, indices in enumerate(rng.permutation(_TRAINING_IMAGE_COUNT).reshape(-1, 4)):
            line = compose_digit_line([images[index] for index in indices], rng)
            (home / f"lines/{line_index}.png").write_bytes(encode_image(line))
            print(f"{line_index}.png", "".join(map(str, digits.labels[indices])), sep=",", file=label_file)


def _measure_training(method: str) -> list[str]:
    """Return a table row with the duration and holdout accuracy of training with `method`, or of "numbers"."""
    with create_home() as home:
        _write_training_data(home)
        arguments = (
            ["folder", home / "digits", "--task", _TASK_BY_METHOD[method], "--method", method]
            if method in _TASK_BY_METHOD
            else ["numbers", home / "lines"]
        )
        # The mobilenet method downloads its backbone.
        env = build_environment(home) | {"HF_HUB_OFFLINE": os.environ.get("HF_HUB_OFFLINE", "0")}
        seconds = measure_command([BIN / "fivesight-train", *arguments, "--name", "mine"], env).seconds
        metrics = read_card(home / "models" / "mine").metrics
    assert metrics
    return [f"`{method}`", f"{seconds:.0f}", f"{metrics.accuracy:.1%}"]


def _can_train_on_cuda() -> bool:
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return bool(torch.cuda.is_available())


def _run_in_subprocess(function: Callable[..., Any], *arguments: object) -> Any:
    """Return `function(*arguments)` from a process that then exits, and so releases the GPU before the next step."""
    with get_reusable_executor(1, reuse=False) as pool:
        return pool.submit(function, *arguments).result()


def _make_steps(devices: Sequence[Device], is_software_webgpu: bool, can_train: bool) -> Steps:
    steps: Steps = {
        f"models-{device}": functools.partial(_run_in_subprocess, _measure_models, device) for device in devices
    }
    gpu_devices = [device for device in devices[1:] if not (is_software_webgpu and device == "webgpu")]
    for device, max_workers in _DEVICES_AND_MAX_WORKERS:
        if device in ("cpu", *gpu_devices) or (device == "auto" and gpu_devices):
            worker_count = min(max_workers, int(cpu_count()))
            steps[f"server-{device}-{worker_count}"] = functools.partial(_measure_server, device, worker_count)
    for configuration in MOSEC_CUDA.configurations if "cuda" in devices else ():
        steps[f"peer-{configuration.replace(' ', '-')}"] = functools.partial(_measure_peer, configuration)
    methods = [*_TASK_BY_METHOD, "numbers"] if can_train else []
    return steps | {f"training-{method}": functools.partial(_measure_training, method) for method in methods}


def main() -> None:
    errors = {device: _run_in_subprocess(_check_device, device) for device in _DEVICES}
    gpu_name = _query_gpu("name")
    is_software_webgpu = "lvp" in os.environ.get("VK_DRIVER_FILES", "")
    available_devices = [device for device in _DEVICES if not errors[device]]
    results = run_steps(
        _make_steps(available_devices, is_software_webgpu, can_train=_run_in_subprocess(_can_train_on_cuda))
    )
    if results is None:
        return
    model_tables, servers, peer_rows, training_rows = (
        [result for name, result in results.items() if name.startswith(prefix)]
        for prefix in ("models", "server", "peer", "training")
    )

    page = ResultsPage("devices", "Every model on every device")
    page.add_text(
        f"The GPU is an {gpu_name}." if gpu_name else "There is no NVIDIA GPU.", *filter(None, errors.values())
    )
    if is_software_webgpu:
        page.add_text("WebGPU ran on lavapipe, a software driver, which says nothing of a GPU's speed.")
    page.add_text("## Graphs", "A difference is the largest in any output, from the same graph in floats on the CPU.")
    header = ["Model", "Device", "One image, ms", "Each of 32, ms", "float16", "Difference"]
    page.add_table(header, sorted((row for rows in model_tables for row in rows), key=lambda row: row[0]))
    mismatches = [server["row"][0] for server in servers if server["text"] != servers[0]["text"]]
    page.add_text(
        "## Servers",
        f"Requests a second at {_CONNECTION_COUNT} connections for {_LOAD_SECONDS} s, and in brackets the median "
        "milliseconds at one. The images are those in `samples/`, and every response is checked. The host's memory is "
        "PSS. The page's text "
        + (f"differs from the CPU's on {', '.join(mismatches)}." if mismatches else "is the same in every row."),
    )
    header = ["`--device`", "`--workers`", *_REQUESTS, "Start, s", "Host, MB", "GPU, MB"]
    page.add_table(header, [*(server["row"] for server in servers), *peer_rows])
    if training_rows:
        page.add_text(
            "## Training on CUDA",
            f"`fivesight-train folder` on {_TRAINING_IMAGE_COUNT} synthetic digits, and `numbers` on lines of them. "
            "Each time is the whole command's, with its start and its export.",
        )
        page.add_table(["Method", "Seconds", "Held-out accuracy"], training_rows)
    page.write()


if __name__ == "__main__":
    main()
