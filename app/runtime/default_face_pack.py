"""The face pack that is downloaded by default: OpenCV's YuNet detector and SFace embedder."""

from pathlib import Path

from app.runtime.downloads import Download, Installer
from app.runtime.face_manifest import (
    DETECTOR_FILE_NAME,
    EMBEDDER_FILE_NAME,
    MANIFEST_FILE_NAME,
    FacePackManifest,
    get_pack_directory,
    is_pack_installed,
)
from app.settings import Settings

_DOWNLOADS = {
    DETECTOR_FILE_NAME: Download(
        "opencv/face_detection_yunet",
        "face_detection_yunet_2023mar.onnx",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
    ),
    EMBEDDER_FILE_NAME: Download(
        "opencv/face_recognition_sface",
        "face_recognition_sface_2021dec.onnx",
        "0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
        "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
    ),
}
# 0.363 is OpenCV's published value. 0.5 is a cautious choice that has not been measured.
_MANIFEST = FacePackManifest(
    name="yunet-sface", pixel_mean=0, pixel_std=1, verify_threshold=0.363, identify_threshold=0.5
)


def create_face_pack_installer(settings: Settings) -> Installer:
    """Return the installer of `face-pack` in the home directory. It is not needed if `settings.face_pack` is set."""
    return Installer(
        settings,
        settings.home / "face-pack",
        _DOWNLOADS,
        finalize=_finalize_pack,
        is_installed=lambda: bool(settings.face_pack) or is_pack_installed(get_pack_directory(settings)),
        title="the face pack (39 MB)",
        failure_hint="Or set FIVESIGHT_FACE_PACK to a pack that you have.",
    )


def _finalize_pack(directory: Path) -> None:
    """Write the manifest, and check the pack, so that one that does not work is never installed."""
    from app.runtime.face_pack_check import check_face_pack  # imports onnxruntime

    (directory / MANIFEST_FILE_NAME).write_text(_MANIFEST.model_dump_json(indent=2))
    check_face_pack(directory)
