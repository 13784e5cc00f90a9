"""Writing files. A crash or a full disk leaves the previous version whole, and nobody else's file is replaced.

Each folder has a ledger of the contents that bnnrun wrote there. A `claimed` path needs no entry: it is one of a run's
core files, or the user named it as the output.
"""

import hashlib
import json
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bnnrun.errors import RunFailed, UsageError, first_line

PARTIAL = ".bnnrun-partial"
LEDGER = ".bnnrun-files"


@contextmanager
def replacing(path: Path, claimed: bool = False) -> Iterator[IO[bytes]]:
    if not claimed:
        require_replaceable([path])
    partial = path.with_name(f".{path.name[:40]}.{os.urandom(4).hex()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if not claimed:
                _enter(path, file_digest(partial))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise RunFailed(f"could not write {path}: {error.strerror}. Any earlier version is intact.") from None


def write_text(path: Path, text: str, claimed: bool = False) -> None:
    with replacing(path, claimed) as file:
        file.write(text.encode())


def write_json(path: Path, values: dict[str, Any], claimed: bool = False) -> None:
    write_text(path, json.dumps(_finite(values), indent=2, allow_nan=False) + "\n", claimed)


def is_ours(path: Path) -> bool:
    ledger = path.with_name(LEDGER)
    return path.is_file() and ledger.is_file() and _entry(path, file_digest(path)) in ledger.read_bytes()


def require_replaceable(paths: Iterable[Path]) -> None:
    for path in paths:
        if os.path.lexists(path) and not is_ours(path):
            raise UsageError(f"{path} is in the way: bnnrun did not write it, or it was changed since. Move it.")


def adopt(paths: Iterable[Path]) -> None:
    """Enter files that bnnrun is known to have written, where the folder has no ledger."""
    for path in [path for path in paths if path.is_file() and not path.with_name(LEDGER).exists()]:
        try:
            _enter(path, file_digest(path))
        except OSError as error:
            raise RunFailed(f"could not write in {path.parent}: {error.strerror}.") from None


def file_digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}.") from None


def safe_name(name: str) -> str:
    """For a file. No two names share one."""
    safe = re.sub(r"[^\w.-]", "_", name)[:60]
    return safe if safe == name else f"{safe}_{zlib.crc32(ascii(name).encode()):08x}"


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _entry(path: Path, digest: bytes) -> bytes:
    return b"%s %s\n" % (digest.hex().encode(), os.fsencode(path.name))


def _enter(path: Path, digest: bytes) -> None:
    if (ledger := path.with_name(LEDGER)).is_symlink():  # never write through a link that was left in the folder
        ledger.unlink()
    with ledger.open("ab") as file:
        file.write(_entry(path, digest))


def read_json(path: Path) -> dict[str, Any]:
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is missing or damaged ({first_line(error)}).") from None
    if not isinstance(values, dict):
        raise UsageError(f"{path} is damaged: it should hold a JSON object.")
    return values


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
