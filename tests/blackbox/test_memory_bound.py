"""The process stays under --max-memory, plus the buffer limit, plus 64 MiB."""

import random
import re
import time
from pathlib import Path

import pytest
from harness import TIMEOUT_S, ReplyError, encode

MIB = 2**20
BUFFER_MIB = 16


def resident_mib(daemon, field="VmRSS"):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(field + r":\s*(\d+)", status)[1]) / 1024


@pytest.fixture
def bounded(serve, tmp_path):
    """Starts daemons, and checks each one's peak when it is handed back to `end`."""

    def start(limit_mib):
        daemon = serve(
            *("--data-dir", tmp_path / "data", "--engine", "cpu", "--fsync", "no"),
            *("--max-memory", limit_mib * MIB, "--max-buffer-memory", BUFFER_MIB * MIB),
            *("--max-connections", 100),
        )
        if re.search("lib[at]san", Path(f"/proc/{daemon.process.pid}/maps").read_text()):
            pytest.skip("sanitizers hold on to freed memory")
        daemon.bound_mib = limit_mib + BUFFER_MIB + 64
        return daemon

    return start


def assert_stayed_in_bound(daemon):
    assert resident_mib(daemon, "VmHWM") < daemon.bound_mib


def reserve(call, name, size_mib):
    capacity = int(size_mib * MIB * 8 / 10.5)
    return call("FD.RESERVE", name, "BLOOM", "CAPACITY", capacity, "ERROR", 0.01, "NONSCALING")


def touching_every_page(name):
    return ["FD.MADD", name, "DIGESTS", random.Random(1).randbytes(8 * 60_000)]


def test_a_transaction_frees_what_it_clears(bounded):
    daemon = bounded(100)
    call = daemon.connect()
    for name in "ab":
        reserve(call, name, 45)
    call(*touching_every_page("a"))
    call("MULTI")
    for _ in range(20):
        call("FD.CLEAR", "b")
        call(*touching_every_page("b")[:3], touching_every_page("b")[3][:80_000])
    assert not any(isinstance(reply, ReplyError) for reply in call("EXEC"))
    assert_stayed_in_bound(daemon)

    call("MULTI")
    for _ in range(20):
        call("FD.CLEAR", "b")
        call("FD.MERGE", "b", "a")
    assert call("EXEC")[:1] == [b"OK"]
    assert_stayed_in_bound(daemon)


def test_half_sent_lookups_do_not_pin_cleared_filters(bounded):
    daemon = bounded(100)
    call = daemon.connect()
    reserve(call, "f", 90)
    request = encode("FD.MEXISTS", "f", "WIDTH", 8, bytes(80_000))
    holders = [daemon.connect() for _ in range(3)]
    for holder in holders:
        call(*touching_every_page("f"))
        n_asked = call.info()["keys_cpu"]
        holder.socket.sendall(request[:40_000])
        while call.info()["keys_cpu"] == n_asked:
            time.sleep(0.001)
        assert call("FD.CLEAR", "f") == b"OK"
    call(*touching_every_page("f"))
    assert_stayed_in_bound(daemon)
    assert all("its memory is needed" in str(holder.read()) for holder in holders)


def create_small_filters(call, numbers):
    """The names that fitted."""
    names = []
    for first in range(0, len(numbers), 5000):
        some = [f"f{i}" for i in numbers[first : first + 5000]]
        call.socket.sendall(b"".join(encode("BF.RESERVE", name, 0.01, 2000) for name in some))
        replies = [call.read() for _ in some]
        names += [name for name, reply in zip(some, replies, strict=True) if reply == b"OK"]
        if len(names) < first + len(some):
            return names
    pytest.fail("memory never ran out")


def test_small_filters_fit_at_a_restart_and_leave_with_flushall(bounded):
    daemon = bounded(400)
    names = create_small_filters(daemon.connect(), range(500_000))
    assert_stayed_in_bound(daemon)
    assert daemon.stop() == 0

    daemon = bounded(400)
    call = daemon.connect()
    assert call("DBSIZE") == len(names)
    assert_stayed_in_bound(daemon)
    call("FLUSHALL")
    deadline = time.monotonic() + TIMEOUT_S
    while resident_mib(daemon) > 80:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_gaps_between_small_filters_count_toward_the_limit(bounded):
    daemon = bounded(300)
    call = daemon.connect()
    names = create_small_filters(call, range(500_000))
    for name in names[1:20]:
        call("DEL", name)
        time.sleep(0.002)
        assert call("BF.RESERVE", name, 0.01, 2000) == b"OK"
    for first in range(0, len(names), 2000):
        call("DEL", *names[first : first + 2000 : 2])
    deadline = time.monotonic() + TIMEOUT_S
    with pytest.raises(ReplyError, match="gaps between small filters"):
        while time.monotonic() < deadline:  # the gaps open as the freeing goes on
            reserve(call, "large", 140)
            call("DEL", "large")
    assert len(create_small_filters(call, range(500_000, 1_000_000))) > 0.49 * len(names)
    assert_stayed_in_bound(daemon)
