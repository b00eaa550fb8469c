"""Writes that either finish or leave the old file as it was."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trainer.errors import InputError, reading
from trainer.validation import require_type

SAMPLED_BYTES = 65536
FULL_FINGERPRINT = re.compile(r"([0-9a-f]{16})-[0-9a-f]{32}")
DRAFT = re.compile(r"\..+\.\d+\.draft(\.\w+)?")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a new folder, and move it to `path` on success."""
    path = path.absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{os.getpid()}.draft{path.suffix}")
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
        draft.replace(path)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """What killed processes left half written. The caller holds the folder's lock."""
    for draft in folder.iterdir():
        if DRAFT.fullmatch(draft.name) and not draft.name.startswith(
            ".run."
        ):  # Whoever waits for the lock writes that.
            _remove(draft)


def require_unused(folder: Path) -> None:
    """Refuse to write over anything."""
    if folder.exists() and (not folder.is_dir() or any(not DRAFT.fullmatch(path.name) for path in folder.iterdir())):
        raise InputError(f"{folder} already exists and is not empty. Choose another --out.")


def is_locked(path: Path) -> bool:
    """Whether a `FileLock` on it is held. Asking holds it for an instant, so whoever wants it should wait a little."""
    try:
        with FileLock(path, timeout=0.02, poll_interval=0.005):
            return False
    except Timeout:
        return True


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def require_known_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{path} was made by a newer Fieldgauge (format {found}). Upgrade.")


def read_result(path: Path, newest: int) -> dict[str, Any]:
    """One of our JSON files, unless its format is past the `newest` that this version knows."""
    with reading(path, "a result"):
        result: dict[str, Any] = require_type(read_json(path), dict, "the top level")
        require_known_format(path, require_type(result["format"], int, "format"), newest)
        return result


def _list_input_files(path: Path) -> Iterator[Path]:
    """Yield `path` if it is a file, or else the visible input files under it, in a fixed order."""
    if path.is_file():
        yield path
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = sorted(
            name for name in subdirectories if name != "truth" and _is_input(Path(directory, name))
        )
        files = (Path(directory, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.is_file())


def compute_sampled_fingerprint(*paths: Path, named: bool = True) -> str:
    """Hash the sizes, the first and last `SAMPLED_BYTES` and, if `named`, the names of the files in `paths`.

    This misses an edit in the middle of a file, unless the file ends in a checksum, as gzip files do.
    """
    digest = hashlib.sha256()
    for path in chain.from_iterable(map(_list_input_files, paths)):
        with path.open("rb") as file:
            head = file.read(SAMPLED_BYTES)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - SAMPLED_BYTES, 0))
            digest.update(os.fsencode(f"{path.name if named else ''} {size} ") + head + file.read())
    return digest.hexdigest()[:16]


def compute_file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def fingerprint(*paths: Path, named: bool = True) -> str:
    """Identify the whole content of the files in `paths`, wherever they have been moved.

    The result is the sampled fingerprint, which is all that earlier releases stored. If that skips any bytes, a
    hyphen and a hash of those files follow.
    """
    sampled = compute_sampled_fingerprint(*paths, named=named)
    files = chain.from_iterable(map(_list_input_files, paths))
    large_files = [file for file in files if file.stat().st_size > 2 * SAMPLED_BYTES]
    if not large_files:
        return sampled
    with ThreadPoolExecutor() as executor:
        digests = b"".join(executor.map(compute_file_digest, large_files))
    return f"{sampled}-{hashlib.sha256(digests).hexdigest()[:32]}"


def is_sampled_match(stored: object, current: object) -> bool:
    """Return whether `stored` is only the sampled part of the fingerprint `current`, so the files may differ."""
    match = FULL_FINGERPRINT.fullmatch(current) if isinstance(current, str) else None
    return match is not None and match[1] == stored


def _is_input(folder: Path) -> bool:
    """Runs that are kept inside a capture are not part of it."""
    return not folder.name.startswith(".") and not (folder / "run.json").exists()
