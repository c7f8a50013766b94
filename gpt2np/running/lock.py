"""A lock that the system lets go when its process ends, however that happens.

It is a POSIX record lock (`lockf`), which cluster file systems share between machines. The filelock
library uses `flock`, which on GPFS holds on one machine only.
"""

import errno
import os
import sys
import threading
import weakref
from pathlib import Path

# A record lock does not keep out its own process, and is lost when that process closes any handle on the
# file. So each process lists its locks, by process id (a fork copies the list, but no lock) and real path.
_held: weakref.WeakValueDictionary[tuple[int, Path], Lock] = weakref.WeakValueDictionary()
_taking = threading.Lock()


class Lock:
    """Raises BlockingIOError if it is taken. On a file system that has no locks, it is always free."""

    def __init__(self, path: Path) -> None:
        self._key = os.getpid(), path.resolve()
        with _taking:
            if self._key in _held:
                raise BlockingIOError
            self._file = path.open("ab")
            try:
                if sys.platform == "win32":
                    import msvcrt

                    msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
                else:
                    import fcntl

                    fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    self._file.close()
                    raise BlockingIOError from None
            _held[self._key] = self

    def release(self) -> None:
        if not self._file.closed:
            self._file.close()
            del _held[self._key]
