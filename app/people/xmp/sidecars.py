"""Finds, reads and writes the XMP sidecar of a photo."""

import os
import shutil
import tempfile
from pathlib import Path

from app.people.xmp.packet import Packet

_SUFFIXES = (".xmp", ".XMP")


def get_sidecar_path(photo: Path, *, keeps_extension: bool = True) -> Path:
    """Return the path of `PHOTO.EXT.xmp`, or of Adobe's `PHOTO.xmp`. An existing file's suffix may be upper case."""
    base_name = photo.name if keeps_extension else photo.stem
    candidates = [photo.with_name(base_name + suffix) for suffix in _SUFFIXES]
    return next(filter(os.path.lexists, candidates), candidates[0])


def list_sidecars(photo: Path) -> list[Path]:
    """Return the existing sidecars of `photo`. Programs that read both prefer the first."""
    paths = (get_sidecar_path(photo), get_sidecar_path(photo, keeps_extension=False))
    return list(filter(os.path.lexists, paths))


def read_sidecar(path: Path) -> Packet:
    """Return the packet in the sidecar `path`, or an empty packet for an empty file."""
    data = path.read_bytes()
    return Packet(data) if data.strip() else Packet()


def write_sidecar(path: Path, packet: Packet) -> None:
    """Replace the file at `path`, or the one that it links to, atomically. An existing file keeps its permissions."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as staging_directory:
        staged_path = Path(staging_directory, path.name)
        with staged_path.open("wb") as file:
            file.write(packet.serialize())
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, staged_path)
        staged_path.replace(path)
