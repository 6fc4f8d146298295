"""Named arrays and plain values, to and from one versioned file."""

import json
import os
import uuid
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import ZipFile

import numpy as np

FORMAT_VERSION = 3

# Values are arrays, anything that JSON holds, or dicts and lists of these.
State: TypeAlias = dict[str, Any]
PathLike: TypeAlias = str | os.PathLike[str]


def write(path: PathLike, kind: str, state: State) -> None:
    """Replaces the file at `path` in one step, so that a failure leaves the earlier one whole."""
    arrays: dict[str, Any] = {}

    def store_array(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = f"array_{len(arrays)}"
        arrays[name] = value
        return {"$array": name}

    header = {"format": "fastelrl", "version": FORMAT_VERSION, "kind": kind, "state": state}
    encoded = np.frombuffer(json.dumps(header, default=store_array).encode(), np.uint8)
    target = _expanded(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot save {path}: it is not a regular file")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            np.savez(file, header=encoded, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: PathLike) -> tuple[str, State]:
    """The kind and state that `write` was given. Never unpickles."""
    with _expanded(path).open("rb") as file:
        try:
            # NumPy stops reading where an array's header says, and so may never reach the checksum.
            if (damaged := ZipFile(file).testzip()) is not None:
                raise ValueError(f"{damaged} fails its checksum")
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(
                archive["header"].tobytes(),
                object_hook=lambda value: archive[value["$array"]] if "$array" in value else value,
            )
            if header["format"] != "fastelrl":
                raise ValueError("its header is another program's")
            kind, state, version = str(header["kind"]), {**header["state"]}, int(header["version"])
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, NumPy and json each have several kinds
            raise ValueError(f"{path} is damaged, or is not a fastelrl file: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this fastelrl reads up to "
            f"{FORMAT_VERSION}: upgrade fastelrl"
        )
    return kind, state


def _expanded(path: PathLike) -> Path:
    # Path.expanduser would refuse a name such as "~draft", where there is no such user.
    return Path(os.path.expanduser(path))  # noqa: PTH111
