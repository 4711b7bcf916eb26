"""A small disk that a test can fill, and then make room on."""

import errno
from contextlib import contextmanager

from rigs import call


class Disk:
    def __init__(self, folder):
        self.folder = folder
        self._filler = folder / "filler"

    def fill(self):
        with self._filler.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def make_room(self):
        self._filler.unlink()


@contextmanager
def small_disk(folder, size):
    folder.mkdir()
    call("mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder)
    try:
        yield Disk(folder)
    finally:
        call("umount", "--lazy", folder)
