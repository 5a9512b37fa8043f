"""The state folder: a lock, the newest snapshot and the one before it."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from stream_cluster import snapshot
from stream_cluster.engine.state import RunState
from stream_cluster.errors import RunError, UsageError
from stream_cluster.models.base import Model

T = TypeVar("T")

log = logging.getLogger("stream_cluster")


class StateFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.newest = self.path / "snapshot.zip"
        self.previous = self.path / "previous.zip"
        self.rejects = self.path / "rejects.jsonl"
        self._lock = self.path / "lock"
        self._newest_is_sound = False

    @property
    def own_files(self) -> list[Path]:
        return [self.newest, self.previous, self._lock]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder, making it if need be. One made for nothing is taken away again."""
        is_new = not self.path.exists()
        lock = FileLock(self._lock, blocking=False, thread_local=False)
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)  # It will hold users' records.
            lock.acquire()
        except Timeout:  # No mistake of the user's: a standby should try again.
            raise RunError(f"another process is using the state folder {self.path}") from None
        except OSError as error:
            cause = "it is a file" if self.path.is_file() else error.strerror
            raise UsageError(f"cannot use {self.path} as a state folder: {cause}") from None
        try:
            yield
        finally:
            if is_new and not self.newest.exists():
                with suppress(OSError):
                    self._lock.unlink()
                    self.path.rmdir()
            lock.release()

    def read(self, restore: Callable[[snapshot.State], T]) -> T | None:
        """What `restore` makes of the newest sound snapshot, or None if none was ever written."""
        if not self.newest.exists() and not self.previous.exists():
            return None
        try:
            state = restore(snapshot.read(self.newest))
        except (snapshot.DamagedSnapshotError, FileNotFoundError) as error:
            if not self.previous.exists():
                raise
            state = restore(snapshot.read(self.previous))
            cause = error if self.newest.exists() else f"{self.newest} is missing"
            log.warning(f"{cause}. Falling back to the previous snapshot, {self.previous}.")
        else:
            self._newest_is_sound = True
        return state

    def write(self, state: snapshot.State) -> None:
        """At every moment of this, the folder has a whole snapshot under each name that it had."""
        outgoing = self.path / ".outgoing.zip"
        try:
            if self._newest_is_sound:
                outgoing.unlink(missing_ok=True)
                try:
                    outgoing.hardlink_to(self.newest)
                except OSError:  # some file systems have no links
                    shutil.copy(self.newest, outgoing)
            snapshot.write(self.newest, state)
            if self._newest_is_sound:
                outgoing.replace(self.previous)
        except OSError as error:
            raise RunError(f"cannot write a snapshot in {self.path}: {error.strerror}") from error
        self._newest_is_sound = True


def read_state(path: str | Path, like: Model | None = None) -> RunState:
    """What a state folder holds, or a file from `Model.save`. See `RunState.restored`."""
    path, restore = Path(path), partial(RunState.restored, like=like)
    if not path.exists():
        raise UsageError(f"there is no state folder or saved model {path}")
    state = StateFolder(path).read(restore) if path.is_dir() else restore(snapshot.read(path))
    if state is None:
        raise UsageError(f"{path} holds no snapshot")
    return state
