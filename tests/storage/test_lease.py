import errno

import pytest

from shardmill.errors import InputError, RunError
from shardmill.storage.publishing import locks


@pytest.fixture
def lease(tmp_path):
    return lambda: locks.exclusive(f"memory://{tmp_path.name}/.shardmill", "out")


def test_a_held_lease_refuses_and_a_released_one_does_not(lease):
    with lease(), pytest.raises(InputError, match=r"Another run .* is writing to out"), lease():
        pass
    with lease() as confirm:
        confirm()


def test_an_expired_lease_is_taken_over_and_its_holder_cannot_publish(lease, monkeypatch):
    with lease() as confirm_first:
        later = locks.time.time() + locks.LEASE_SECONDS + 1
        monkeypatch.setattr(locks.time, "time", lambda: later)
        with lease() as confirm_second:
            confirm_second()
            with pytest.raises(RunError, match="another run took it"):
                confirm_first()


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_disk_without_locks_gets_a_lease_that_a_machine_with_locks_respects(tmp_path, monkeypatch, code):
    def no_locks(*_):
        raise OSError(code, "No locks")

    def lock():
        return locks.exclusive(str(tmp_path), "out")

    monkeypatch.setattr(locks.fcntl, "flock", no_locks)
    with lock():
        pass
    with lock() as confirm:
        with pytest.raises(InputError, match="its lock expires"), lock():
            pass
        monkeypatch.undo()
        with pytest.raises(InputError, match="its lock expires"), lock():
            pass
        confirm()
    with lock():
        pass
