"""A refused write changes nothing beyond the count that it reports."""

import struct

import pytest
from harness import ReplyError, bits


def packed(numbers):
    return "WIDTH", 8, b"".join(b"%08d" % number for number in numbers)


def add_group(call, numbers):
    offsets = struct.pack("<2I", 0, len(numbers))
    return call("FD.MADD", "f", "GROUPS", offsets, "MAXSEEN", 0.5, *packed(numbers))


def count(call, numbers):
    return sum(bits(call("FD.MEXISTS", "f", *packed(numbers)), len(numbers)))


@pytest.mark.parametrize(
    ("spec", "before", "n_keys"),
    [
        ("CUCKOO CAPACITY 100 ERROR 1e-6 NONSCALING", [0] * 85, 20),
        ("BLOOM CAPACITY 100 ERROR 1e-6 NONSCALING WINDOW 3600", range(85), 20),
        ("BLOOM CAPACITY 100 ERROR 1e-6", range(85), 200000),  # the memory limit
        ("CUCKOO CAPACITY 100 ERROR 1e-6", range(85), 200000),
        ("CUCKOO CAPACITY 100 ERROR 4e-9", range(85), 2000),  # the rate
    ],
)
def test_a_refused_group_leaves_no_key(serve, tmp_path, spec, before, n_keys):
    args = ("--data-dir", tmp_path / "data", "--engine", "cpu", "--max-memory", "512KiB")
    daemon = serve(*args)
    call = daemon.connect()
    call("FD.RESERVE", "f", *spec.split())
    call("FD.MADD", "f", *packed(before))
    info = call.fields("FD.INFO", "f")
    group = range(1000, 1000 + n_keys)
    with pytest.raises(ReplyError, match="applied 0 of 1 groups|^OOM [0-9]+ bytes"):
        add_group(call, group)
    assert call.fields("FD.INFO", "f") == info
    assert count(call, group[:2000]) == 0
    add_group(call, group[:10])
    assert daemon.stop() == 0
    assert count(serve(*args).connect(), [*before, *group[:2000]]) == len(before) + 10


def test_a_refused_write_fixes_no_hex_length(call):
    call("FD.RESERVE", "f", "BLOOM", "CAPACITY", 10, "ERROR", 1e-6, "NONSCALING", "KEYS", "hex")
    with pytest.raises(ReplyError, match="applied 0 of 1 groups"):
        add_group(call, range(20))
    call("FD.MADD", "f", "DIGESTS", packed(range(10))[2])
    with pytest.raises(ReplyError, match="full"):
        call("BF.ADD", "f", "abcd")
    assert call.fields("FD.INFO", "f")["key_bytes"] == 0


def test_a_refused_merge_adds_no_key(call):
    for name in "fab":
        call("FD.RESERVE", name, "BLOOM", "CAPACITY", 10, "ERROR", 1e-6, "KEYS", "hex")
    call("BF.ADD", "a", "abcd")
    call("BF.ADD", "b", "abcdef")
    info = call.fields("FD.INFO", "f")
    with pytest.raises(ReplyError, match="length"):
        call("FD.MERGE", "f", "a", "b")
    assert call.fields("FD.INFO", "f") == info
