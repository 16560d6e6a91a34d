"""What the store needs of a folder and of S3 alike."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from coen.errors import UnavailableError
from coen.store.lease import Lease


def test_files_are_written_listed_and_deleted(storage):
    storage.write("a/b/one", b"1")
    storage.write("a/two", io.BytesIO(b"22"))
    assert {name: stat.size for name, stat in storage.files("a").items()} == {"two": 2}
    assert storage.folders("a") == ["b"]
    with storage.open("a/two") as file:
        assert (file.seek(1), file.read()) == (1, b"2")
    storage.delete("a/two")
    storage.delete("a/two")
    assert (storage.read("a/two"), storage.files("a"), storage.files("none")) == (None, {}, {})
    with pytest.raises(FileNotFoundError):
        storage.open("a/two")


def test_racing_swaps_lose_no_update(storage):
    def increment(_):
        while not storage.swap("n", seen := storage.read("n"), b"%d" % (int(seen or 0) + 1)):
            pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(40)))
    assert storage.read("n") == b"40"


def test_a_lock_admits_one_at_a_time(storage):
    def increment(_):
        with storage.exclusive("n"):
            storage.write("n", b"%d" % (int(storage.read("n") or 0) + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(increment, range(12)))
    assert storage.read("n") == b"12"


def test_a_lease_lasts_while_it_is_renewed_and_no_longer(storage):
    def wins_within(seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with rival.attempt() as won:
                if won:
                    return True
            time.sleep(0.1)
        return False

    holder, rival = (Lease(storage, "lease", seconds=2) for _ in range(2))
    with holder.attempt():
        assert not wins_within(2.5)
        assert holder.is_held
    storage.write("lease", b"a holder that died")
    assert not wins_within(1)
    assert wins_within(10)


def test_a_lease_outlasts_an_odd_error_and_a_write_whose_answer_was_lost(storage):
    class Flaky:
        errors = iter([None, UnavailableError("no answer"), ValueError("not translated")])
        read = staticmethod(storage.read)

        def swap(self, *arguments):
            won = storage.swap(*arguments)
            if error := next(self.errors, None):
                raise error
            return won

    with (lease := Lease(Flaky(), "lease", seconds=2)).attempt():
        time.sleep(2.5)
        assert lease.is_held
