import contextlib
import hashlib
import http.server
import json
import shutil
import subprocess
import sys
import threading

import cv2
import numpy as np
import onnx
import pytest

from app.errors import NoFacePackError
from app.people.checks import ALL_CHECKS
from app.people.enrolment import enrol_face
from app.people.gallery import Gallery
from app.people.matching import Thresholds
from app.people.pack_evaluation import PackEvaluation
from app.people.recognition import embed_main_face, extract_enrolment_face, identify_faces
from app.people.store import PeopleStore
from app.runtime.face_pack import FacePack
from app.runtime.face_pack_check import check_face_pack
from app.storage.database import Database
from app.vision.decode import open_picture
from app.vision.faces.alignment import align_face
from tests.support.environment import require_directory
from tests.support.library import ignore_progress
from tests.support.processes import build_environment


def test_detection_alignment_and_embedding_match_opencv(pack, face_pack, lfw_photos):
    detector = cv2.FaceDetectorYN.create(str(face_pack / "detector.onnx"), "", (250, 250), 0.7)
    recognizer = cv2.FaceRecognizerSF.create(str(face_pack / "embedder.onnx"), "")
    for photos in lfw_photos[:12]:
        image = open_picture(photos[0].read_bytes())
        rgb = image.opaque(250)
        bgr = rgb[..., ::-1].copy()
        actual = pack.find_faces(image).faces[0]
        expected = min(detector.detect(bgr)[1], key=lambda row: abs(row[0] - actual.box[0]))
        assert actual.box == pytest.approx(expected[:4], abs=0.05)
        assert actual.landmarks == pytest.approx(expected[4:14].view(np.complex64), abs=0.05)
        crop = recognizer.alignCrop(bgr, expected)
        assert np.abs(align_face(rgb, actual.landmarks).astype(int) - crop[..., ::-1]).mean() < 0.5
        feature = recognizer.feature(crop).ravel()
        assert pack.embed_crop(align_face(rgb, actual.landmarks)) @ feature / np.linalg.norm(feature) > 0.9999


def test_threshold_rises_with_gallery_size_and_face_count(pack):
    thresholds = Thresholds(pack.manifest)
    threshold, discount = thresholds.compute_identify_threshold, thresholds.compute_face_count_discount
    assert thresholds.verify_threshold < threshold(1) - discount(1)
    assert threshold(10) < threshold(400) < threshold(100_000) < 1
    assert discount(5) == 0
    assert discount(1) > discount(5) > discount(50)


def test_each_pack_identifies_enrolled_people_and_rejects_impostors(
    parametrized_pack, lfw_photos, impostor_photos, tmp_path
):
    def read_image(path):
        return open_picture(path.read_bytes())

    def predict_labels(paths):
        probes = [embed_main_face(parametrized_pack, read_image(path)) for path in paths]
        return [prediction["label"] for prediction in identify_faces(gallery, probes, 1)]

    with contextlib.closing(Database(tmp_path / "people.db")) as database:
        gallery = Gallery(PeopleStore(database, "default"), parametrized_pack)
        people = lfw_photos[1::4]
        for person_index, paths in enumerate(people):
            for path in paths[:2]:
                face = extract_enrolment_face(parametrized_pack, read_image(path), 0, ALL_CHECKS)
                enrol_face(gallery, str(person_index), face, ALL_CHECKS)
        labels = predict_labels(path for paths in people for path in paths[8:])
        assert np.mean([label == str(index // 2) for index, label in enumerate(labels)]) >= 0.9
        assert sum(map(bool, predict_labels(impostor_photos[1:200:2]))) <= 1


def test_manifest_accepts_byte_order_mark_and_rejects_nan(face_pack, pack, tmp_path):
    directory = shutil.copytree(face_pack, tmp_path / "pack", copy_function=shutil.copyfile)
    (directory / "pack.json").write_text(pack.manifest.model_dump_json(), "utf-8-sig")
    assert FacePack(directory, "cpu").fingerprint == pack.fingerprint
    (directory / "pack.json").write_text(json.dumps(pack.manifest.model_dump() | {"pixel_mean": float("nan")}))
    with pytest.raises(NoFacePackError, match="pixel_mean"):
        FacePack(directory, "cpu")


def test_embedder_initializers_listed_as_inputs_become_constants(face_pack, pack, tmp_path):
    directory = shutil.copytree(face_pack, tmp_path / "pack", copy_function=shutil.copyfile)
    model = onnx.load(directory / "embedder.onnx")
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in model.graph.initializer
    )
    onnx.save(model, directory / "embedder.onnx")
    crop = np.random.default_rng(0).integers(256, size=(112, 112, 3), dtype=np.uint8)
    edited_pack = FacePack(directory, "cpu")
    assert edited_pack.embedder.runner._session.get_overridable_initializers() == []
    assert edited_pack.embed_crop(crop) == pytest.approx(pack.embed_crop(crop), abs=1e-6)


def test_homogeneity_penalty_applies_only_to_similar_people(pack):
    thresholds = Thresholds(pack.manifest.model_copy(update={"verify_threshold": 0.35, "identify_threshold": 0.45}))
    vectors = np.random.default_rng(0).normal(size=(20, 128))

    def compute_penalty(common_component):
        shifted = vectors + common_component
        return thresholds.compute_homogeneity_penalty(shifted / np.linalg.norm(shifted, axis=1, keepdims=True))

    assert compute_penalty(0) == 0
    assert compute_penalty(0.55) == 0  # within sampling error
    assert 0 < compute_penalty(0.7) <= thresholds.gap


def test_homogeneity_penalty_lowers_impostor_rate_on_studio_portraits(datasets, tmp_path, monkeypatch):
    pack = FacePack(require_directory("FIVESIGHT_TEST_SECOND_FACE_PACK"), "cpu")
    evaluation = PackEvaluation.from_directory(pack, datasets / "orl", ignore_progress)
    actual = evaluation.measure_identification(1, 20, tmp_path)
    monkeypatch.setattr(Thresholds, "compute_homogeneity_penalty", lambda *_: 0.0)
    baseline = evaluation.measure_identification(1, 20, tmp_path)
    assert actual.false_match < baseline.false_match
    assert actual.correct >= 0.95


@pytest.mark.parametrize("variable", ["FIVESIGHT_FACE_PACK", "FIVESIGHT_TEST_SECOND_FACE_PACK"])
def test_check_accepts_pack_and_rejects_wrong_pixel_scale(variable, tmp_path):
    directory = shutil.copytree(require_directory(variable), tmp_path / "pack", copy_function=shutil.copyfile)
    check_face_pack(directory)
    manifest = json.loads((directory / "pack.json").read_text())
    (directory / "pack.json").write_text(json.dumps(manifest | {"pixel_std": 255}))
    with pytest.raises(NoFacePackError, match="failed its check"):
        check_face_pack(directory)


@pytest.mark.parametrize(
    ("variable", "has_expected_checksum", "expected_error"),
    [
        ("FIVESIGHT_TEST_SECOND_FACE_PACK", True, None),  # its similarities lie in the default pack's range
        ("FIVESIGHT_TEST_SECOND_FACE_PACK", False, "expected checksum"),
        ("FIVESIGHT_FACE_PACK", True, "failed its check"),
    ],
)
def test_pull_installs_only_verified_and_working_pack(tmp_path, variable, has_expected_checksum, expected_error):
    files = {path.name: path.read_bytes() for path in require_directory(variable).glob("*.onnx")}

    class HubHandler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.content = files[self.path.rpartition("/")[2]]
            self.send_response(200)
            for name, value in {"ETag": '"1"', "X-Repo-Commit": "a" * 40, "Content-Length": len(self.content)}.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

    checksums = {
        name: hashlib.sha256(data if has_expected_checksum else b"").hexdigest() for name, data in files.items()
    }
    script = (
        "from app.runtime.default_face_pack import *; installer = create_face_pack_installer(Settings());"
        f"installer.downloads = {{name: Download('a/b', name, checksum) for name, checksum in {checksums}.items()}};"
        "installer.install()"
    )
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = build_environment(tmp_path) | {
            "HF_HUB_OFFLINE": "0",
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        }
        result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
        hub.shutdown()
    installed = sorted(path.name for path in tmp_path.glob("*/*"))
    if expected_error:
        assert installed == []
        assert expected_error in result.stderr
    else:
        assert installed == ["detector.onnx", "embedder.onnx", "pack.json"], result.stderr
