"""Saving and loading."""

from fastelrl.storage.file import FORMAT_VERSION, PathLike, State, read, write
from fastelrl.storage.saveable import Saveable

__all__ = ["FORMAT_VERSION", "PathLike", "Saveable", "State", "read", "write"]
