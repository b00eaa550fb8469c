"""Keeps uploaded files under DATA/uploads."""

import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any
from zipfile import BadZipFile, ZipFile

from dashboard import folders
from trainer.errors import InputError, reading
from trainer.io.images import visible

MAX_FILES, MAX_UNPACKED_GB = 100_000, 8
MAX_PHOTO_MB = 100


@contextmanager
def new_folder(name: str) -> Iterator[Path]:
    """Removed again if what goes into it is refused."""
    folder = folders.claim(folders.data() / "uploads", name)
    try:
        yield folder
    except Exception:
        shutil.rmtree(folder)
        raise


def keep(upload: Any, folder: Path, stem: str | None = None) -> Path:
    """Under its own name without any folder, or under `stem`."""
    name = PureWindowsPath(upload.name)
    path = folder / (stem + name.suffix.lower() if stem else name.name.lstrip(".") or "upload")
    path.write_bytes(upload.getbuffer())
    return path


def unpack(upload: Any, folder: Path) -> None:
    """zipfile writes no more of a member than its header states, so the stated sizes are the limit."""
    name = Path(upload.name)
    with reading(name, "a zip archive", BadZipFile, RuntimeError, zlib.error), ZipFile(upload) as archive:
        members = archive.infolist()
        size = sum(member.file_size for member in members)
        if len(members) > MAX_FILES or size > MAX_UNPACKED_GB * 2**30:
            raise InputError(f"{name} unpacks to more than {MAX_FILES:,} files or {MAX_UNPACKED_GB} GB.")
        if size > shutil.disk_usage(folder).free:
            raise InputError(f"The disk has too little room to unpack {name}.")
        for member in members:
            if (path := PureWindowsPath(member.filename)).anchor or ".." in path.parts:
                raise InputError(f"{name} holds a file that would land outside its folder: {member.filename}")
        archive.extractall(folder)


def keep_footage(uploads: Sequence[Any], folder: Path) -> Path:
    """Videos or one archive. Returns the capture, which may lie some folders down in the archive."""
    archives = [upload for upload in uploads if upload.name.lower().endswith(".zip")]
    if (archives and len(uploads) > 1) or len({upload.name.lower() for upload in uploads}) < len(uploads):
        raise InputError("Upload one zip archive, or one video for each camera, each under its own name.")
    for upload in uploads:
        (unpack if archives else keep)(upload, folder)
    while len(entries := visible(folder)) == 1 and entries[0].is_dir():
        folder = entries[0]
    return folder
