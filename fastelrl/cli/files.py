"""The files that commands write."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fastelrl.cli.printing import say


def require_writable(option: str, path: Path) -> None:
    folder = path.resolve().parent
    if path.is_dir():
        raise ValueError(f"{option} {path} is a folder; name the file to write")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"{option} {path}: {folder} is not a folder that can be written to")


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Waits for any other command that writes `path`, so that neither's work is lost."""
    from filelock import SoftFileLock

    target = path.resolve()
    lock = SoftFileLock(target.with_name(f".{target.name[:200]}.lock"))
    if Path(lock.lock_file).exists():
        say(
            f"fastelrl: waiting for another command that writes {path}; if there is none, "
            f"delete {lock.lock_file}"
        )
    with lock:
        yield
