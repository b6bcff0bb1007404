"""Compiled kernels on disk.

An entry is a SHA-256 digest followed by the MessagePack that it covers. Entries appear by renaming, and one
that fails its digest is a miss, so an accident to the folder can only cost a compile.
"""

import hashlib
import logging
import os
from pathlib import Path

import msgpack

from wavec.driver import identity
from wavec.errors import Error
from wavec.files import write_atomically
from wavec.runtime.binary import Binary
from wavec.runtime.codeobject import CodeObject

VERSION = 1

_DIGEST_BYTES = hashlib.sha256().digest_size
_log = logging.getLogger("wavec")


def folder() -> Path:
    if chosen := os.environ.get("WAVEC_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("wavec")


def key_for(description: object) -> str:
    """`description` is plain data that covers everything but the compiler itself."""
    return identity.sha256(ascii((VERSION, identity.identity().digest, description)).encode())


def entries() -> list[Path]:
    return list(_path("").parent.glob("*.kernel"))


def read(key: str) -> Binary | None:
    try:
        data = _path(key).read_bytes()
    except OSError:
        return None
    digest, payload = data[:_DIGEST_BYTES], data[_DIGEST_BYTES:]
    if digest != _digest(key, payload):
        _log.debug("ignoring the damaged cache entry %s", _path(key))
        return None
    entry = msgpack.unpackb(payload, unicode_errors="surrogateescape")
    return Binary(CodeObject(entry["hsaco"], entry["name"]).kernel(), entry["asm"], entry["stats"])


def write(key: str, binary: Binary) -> None:
    if not identity.is_current():
        return
    code_object = binary.kernel.code_object
    entry = {"name": code_object.name, "hsaco": binary.hsaco, "asm": binary.asm, "stats": binary.stats}
    payload = msgpack.packb(entry, unicode_errors="surrogateescape")
    try:
        _path(key).parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(_path(key), _digest(key, payload) + payload)
    except (OSError, Error) as error:
        _log.debug("not caching %s: %s", code_object.name, error)


def _path(key: str) -> Path:
    return folder() / f"kernels-v{VERSION}" / f"{key}.kernel"


def _digest(key: str, payload: bytes) -> bytes:
    """Covers the key too, so that an entry under another's name is damaged."""
    return hashlib.sha256(key.encode() + payload).digest()
