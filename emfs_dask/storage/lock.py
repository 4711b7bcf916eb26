"""One writer to a folder: the kernel's lock where there is one, and else a renewed lease."""

from __future__ import annotations

import errno
import json
import os
import random
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from emfs_dask.errors import StoreError
from emfs_dask.storage.location import Location

if sys.platform != "win32":
    import fcntl

LEASE_SECONDS = 60.0
_RENEWALS_PER_LEASE = 6
_LEASE_ATTEMPTS = 3
# Lustre mounted without flock, NFS without its lock daemon, and some FUSE and SMB mounts.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)

_held: dict[tuple[int, int, str], _DiskLock | _Lease] = {}


@contextmanager
def writer_lock(location: Location) -> Iterator[None]:
    """Hold the folder at ``location``, or raise a `StoreError` that names its holder.

    A thread that holds it may enter again, which confirms that it still does. A killed holder
    frees a disk that has ``flock`` at once. It frees any other store at once for its own host, and
    for other hosts after `LEASE_SECONDS`.
    """
    folder = str(Path(location.url).resolve()) if location.is_local else location.url
    key = (os.getpid(), threading.get_ident(), folder)
    if key in _held:
        _held[key].confirm()
        yield
        return
    lock = _acquire(location)
    _held[key] = lock
    try:
        yield
        lock.confirm()
    finally:
        del _held[key]
        lock.release()


def _acquire(location: Location) -> _DiskLock | _Lease:
    """Either kind is held from the moment that it is made."""
    if location.is_local and sys.platform != "win32":
        with suppress(_NoFlockError):
            return _DiskLock(location)
    return _Lease(location)


class _NoFlockError(StoreError):
    pass


class _DiskLock:
    def __init__(self, location: Location) -> None:
        self._record = location / "holder.lock"
        with location.errors("lock"):
            Path(location.url).mkdir(parents=True, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
            self._descriptor = os.open((location / "writer.lock").url, flags, 0o666)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                os.close(self._descriptor)
                if error.errno in _NO_FLOCK:
                    raise _NoFlockError from None
                if error.errno in (errno.EWOULDBLOCK, errno.EACCES):
                    raise _in_use(location, _read_record(self._record)) from None
                raise
        with suppress(StoreError):  # a rerun must get in on a full disk, to make room
            self._record.write_bytes(_own_record())

    def confirm(self) -> None:
        """The kernel never takes a lock from a living process."""

    def release(self) -> None:
        with suppress(StoreError):
            self._record.remove()
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)  # a forked child may share the descriptor
        os.close(self._descriptor)


class _Lease:
    """Each writer puts a file of its own, then lists the folder, and yields to any living rival.

    Of two writers at least one sees the other, so the store needs no conditional write.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._file = location / f"writer-{uuid.uuid4().hex}.lock"
        self._stop = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="emfs-lease", daemon=True)
        self._acquire()

    def _acquire(self) -> None:
        for attempt in range(_LEASE_ATTEMPTS):
            time.sleep(attempt * random.SystemRandom().uniform(0, 0.3))  # both may have yielded
            self._file.write_bytes(_own_record())
            try:
                rival = self._living_rival()
            except BaseException:
                self.release()
                raise
            if rival is None:
                self._renewer.start()
                return
            self._file.remove()
        raise _in_use(
            self._location,
            rival or {},
            f" If it has died, its lease ends {LEASE_SECONDS:g} seconds after its death.",
        )

    def confirm(self) -> None:
        if self._file.read_bytes() is None:
            raise StoreError(
                f"Another writer took {self._location}, because this one could not renew its "
                f"lease for {LEASE_SECONDS:g} seconds. Let it finish, then run this again."
            )

    def release(self) -> None:
        self._stop.set()
        if self._renewer.is_alive():
            self._renewer.join(LEASE_SECONDS / _RENEWALS_PER_LEASE)
        with suppress(StoreError):  # then it expires
            self._file.remove()

    def _renew(self) -> None:
        while not self._stop.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(StoreError):  # the store may be back for the next renewal
                self.confirm()
                self._file.write_bytes(_own_record())
                if self._stop.is_set():  # a slow write may have outlasted the release
                    self._file.remove()

    def _living_rival(self) -> dict[str, Any] | None:
        """The record of another writer that may be alive. Dead writers' leases are deleted."""
        for name in self._location.children():
            file = self._location / name
            if not (name.startswith("writer-") and name.endswith(".lock")) or file == self._file:
                continue
            record = _read_record(file)
            if record.get("machine") == _machine():
                alive = _start_time(record.get("pid")) == record.get("started")
            else:
                alive = _renewed(self._file) - _renewed(file) < LEASE_SECONDS
            if alive:
                return record
            file.remove()
        return None


def _renewed(file: Location) -> float:
    """When the file was written, by the store's clock if it has one: hosts' clocks differ."""
    with file.errors("read"):
        filesystem, path = file.filesystem()
        try:
            return float(filesystem.modified(path).timestamp())
        except FileNotFoundError:
            return 0.0
        except NotImplementedError:
            return float(_read_record(file).get("written", 0))


def _own_record() -> bytes:
    record = {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "machine": _machine(),
        "started": _start_time(os.getpid()),
        "written": time.time(),
    }
    return json.dumps(record).encode()


def _read_record(file: Location) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes() or b"{}"))
    except (TypeError, ValueError):
        return {}


def _machine() -> str:
    """Equal for two processes only if they see the same process ids: containers may share names."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _start_time(pid: Any) -> int | None:
    """Tells a process from a later one with its id, in hundredths of a second."""
    try:
        process = psutil.Process(int(pid))
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Linux counts from the boot, whose date moves whenever the clock is set.
        origin = psutil.boot_time() if psutil.LINUX else 0
        return round(100 * (process.create_time() - origin))
    except (psutil.NoSuchProcess, TypeError, ValueError):
        return None


def _in_use(location: Location, record: dict[str, Any], hint: str = "") -> StoreError:
    known = "pid" in record and "host" in record
    holder = f"process {record['pid']} on {record['host']}" if known else "another process"
    return StoreError(
        f"{location} is in use: {holder} is writing to it. "
        f"Wait for it to end, or choose another folder.{hint}"
    )
