import errno
import fcntl
import json
import os
import signal
import socket
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event, current_thread

import pytest
from processes import Process, wait_until

from emfs_dask.errors import StoreError
from emfs_dask.storage import lock
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock

HOLD = """
import sys, time
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock
with writer_lock(Location.parse(sys.argv[1])):
    print("holding", flush=True)
    time.sleep(3600)
"""


@pytest.fixture
def remote():
    location = Location.parse(f"memory://{uuid.uuid4().hex}/run")
    yield location
    location.remove()


def fail_flock(monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture(params=["disk", "disk without flock", "object store"])
def folder(request, tmp_path, remote, monkeypatch):
    if request.param == "disk without flock":
        fail_flock(monkeypatch, errno.ENOSYS)
    return remote if request.param == "object store" else Location.parse(tmp_path / "run")


def enter(location):
    with writer_lock(location):
        return True


def enter_from_another_thread(location):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(enter, location).result()


def leave_lease(location, **changes):
    record = {**json.loads(lock._own_record()), **changes}
    (location / "writer-other.lock").write_bytes(json.dumps(record).encode())


def test_a_second_writer_is_refused_until_the_outermost_holder_leaves(folder):
    with writer_lock(folder):
        assert enter(folder)
        with pytest.raises(StoreError, match=f"process {os.getpid()} on {socket.gethostname()}"):
            enter_from_another_thread(folder)
        assert all(name.endswith(".lock") for name in folder.children())
    assert enter_from_another_thread(folder)


def test_an_error_frees_the_folder(folder):
    with pytest.raises(ZeroDivisionError), writer_lock(folder):
        raise ZeroDivisionError
    assert enter_from_another_thread(folder)


def test_writers_that_start_together_never_both_get_in(folder):
    start, tried = Barrier(4), Barrier(4)

    def attempt(_):
        start.wait()
        try:
            with writer_lock(folder):
                tried.wait()
                return 1
        except StoreError:
            tried.wait()
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(attempt, range(4))) <= 1
    assert enter(folder)


def test_a_link_to_a_folder_is_the_same_folder(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "link").symlink_to("run")
    with writer_lock(Location.parse(tmp_path / "run")):
        assert enter(Location.parse(tmp_path / "link"))
        with pytest.raises(StoreError, match="in use"):
            enter_from_another_thread(Location.parse(tmp_path / "link"))


def test_a_killed_holder_frees_a_disk_at_once(tmp_path):
    folder = Location.parse(tmp_path / "run")
    with Process([sys.executable, "-c", HOLD, folder], tmp_path / "log") as holder:
        holder.wait_for_text("holding")
        with pytest.raises(StoreError, match=f"process {holder.pid} on "):
            enter(folder)
        holder.send(signal.SIGKILL)
        holder.finish()
        assert enter(folder)


def test_a_file_in_place_of_the_folder_is_reported(tmp_path):
    (tmp_path / "run").write_text("mine")
    with pytest.raises(StoreError, match="Cannot lock"):
        enter(Location.parse(tmp_path / "run"))


def test_the_lease_of_a_dead_process_of_this_host_is_taken_at_once(remote):
    leave_lease(remote, started=-1)  # its id now belongs to another process
    assert enter(remote)
    assert remote.children() == []


def test_another_hosts_lease_holds_until_it_expires_whatever_its_clock(remote, monkeypatch):
    leave_lease(remote, host="far", machine="far", pid=7, written=0)
    with pytest.raises(StoreError, match=r"process 7 on far.*60 seconds"):
        enter(remote)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.01)  # less than has passed while refusing
    assert enter(remote)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_driver_killed_on_another_host_holds_a_disk_for_its_lease(
    tmp_path, monkeypatch, number
):
    fail_flock(monkeypatch, number)
    folder = Location.parse(tmp_path)
    (tmp_path / "writer.lock").write_text("7\nfar\n")
    leave_lease(folder, host="far", machine="far", pid=7)
    with pytest.raises(StoreError, match=r"process 7 on far.*60 seconds"):
        enter(folder)
    last_renewal = (tmp_path / "writer-other.lock").stat().st_mtime - 61
    os.utime(tmp_path / "writer-other.lock", (last_renewal, last_renewal))
    assert enter(folder)
    assert folder.children() == ["writer.lock"]


def test_a_failing_disk_is_not_taken_for_another_writer(tmp_path, monkeypatch):
    fail_flock(monkeypatch, errno.EIO)
    with pytest.raises(StoreError, match=r"Cannot lock .*Input/output error"):
        enter(Location.parse(tmp_path))


def test_a_lease_is_renewed(remote, monkeypatch):
    monkeypatch.setattr(lock, "_RENEWALS_PER_LEASE", 6000)
    with writer_lock(remote):
        (name,) = remote.children()
        first = (remote / name).read_bytes()
        assert wait_until(lambda: (remote / name).read_bytes() != first, "a renewal")


def test_a_renewal_that_outlasts_the_release_leaves_no_lease(remote, monkeypatch):
    monkeypatch.setattr(lock, "_RENEWALS_PER_LEASE", 6000)
    record, renewers, released = lock._own_record(), [], Event()

    def slow_record():
        renewers.append(current_thread())
        released.wait()
        return record

    with writer_lock(remote):
        monkeypatch.setattr(lock, "_own_record", slow_record)
        wait_until(lambda: renewers, "a renewal")
    released.set()
    renewers[0].join()
    assert remote.children() == []


def test_a_holder_that_lost_its_lease_learns_it_before_writing_more(remote):
    def overtaken():
        with writer_lock(remote):
            (remote / remote.children()[0]).remove()
            enter(remote)
            pytest.fail("It went on writing.")

    with pytest.raises(StoreError, match="Another writer took"):
        overtaken()
