"""Packed keys state their format, so a name that passes to another key type causes no miss."""

import random
import select
import struct
import subprocess
from itertools import product

import pytest
import xxhash
from harness import FILTERD, TIMEOUT_S, ReplyError, encode

FORMATS = ["text", "int", "hex:8", "hex:20"]
KEY = b"8 bytes."
LAYOUTS = [
    ["WIDTH", 8, KEY],
    ["OFFSETS", struct.pack("<2I", 0, 8), KEY],
    ["DIGESTS", xxhash.xxh3_64_digest(KEY)[::-1]],
]
GROUP = ["GROUPS", struct.pack("<2I", 0, 1)]
REQUESTS = [
    ["FD.MEXISTS", "f"],
    ["FD.MADD", "f"],
    ["FD.MDEL", "f"],
    ["FD.MEXISTS", "f", *GROUP],
    ["FD.MADD", "f", *GROUP, "MAXSEEN", 1],
]


@pytest.fixture
def daemon(serve):
    return serve("--engine", "cpu", "--fsync", "no")


def make(call, name, key_format, kind="CUCKOO", capacity=1000):
    key_type, _, key_bytes = key_format.partition(":")
    call("DEL", name)
    call("FD.RESERVE", name, kind, "CAPACITY", capacity, "ERROR", 1e-7, "KEYS", key_type)
    if key_bytes:
        call("FD.MADD", name, "WIDTH", key_bytes, "")


def n_keys(call, name="f"):
    return call.fields("FD.INFO", name)["keys"]


@pytest.mark.parametrize("held", FORMATS)
def test_every_packed_request_is_refused_for_another_format(call, held):
    make(call, "f", held)
    call("FD.MADD", "f", *LAYOUTS[2])
    for request, stated, layout in product(REQUESTS, set(FORMATS) - {held}, LAYOUTS):
        args = [*request, "KEYS", stated, *layout]
        expected = f"WRONGKEYS the filter has {held} keys, but these are {stated} keys"
        with pytest.raises(ReplyError, match=f"^{expected}$"):
            call(*args)
        call("MULTI")
        call(*args)
        assert list(map(str, call("EXEC"))) == [expected]
        assert n_keys(call) == 1


@pytest.mark.parametrize(
    ("held", "stated"), [("text", "TEXT"), ("int", "int"), ("hex:8", "Hex:8"), ("hex:8", "hex")]
)
def test_a_true_statement_changes_no_reply(call, held, stated):
    replies = []
    for statement in ([], ["keys", stated]):
        make(call, "f", held)
        replies.append([call(*a, *statement, *b) for a, b in product(REQUESTS * 2, LAYOUTS)])
    assert replies[0] == replies[1]


def test_a_transaction_checks_the_filter_that_it_has_just_named(call):
    make(call, "f", "int")
    make(call, "next", "text")
    add = ["FD.MADD", "f", "KEYS", "int", *LAYOUTS[0]]
    for args in (["MULTI"], add, ["RENAME", "next", "f"], add):
        call(*args)
    first, _, second = call("EXEC")
    assert first == b"\1" and str(second).startswith("WRONGKEYS") and n_keys(call) == 0


def test_only_an_add_fixes_the_length_that_it_states(call):
    make(call, "f", "hex")
    for command, key_bytes in (("FD.MEXISTS", 0), ("FD.MDEL", 0), ("FD.MADD", 20)):
        with pytest.raises(ReplyError, match="^ERR key 1: it has 8 bytes"):
            call(command, "f", "KEYS", "hex:16", *LAYOUTS[0])
        call(command, "f", "KEYS", "hex:20", *LAYOUTS[2])
        assert call.fields("FD.INFO", "f")["key_bytes"] == key_bytes


def test_a_malformed_statement(call):
    make(call, "f", "hex")
    for stated in ("", "float", "hex:", "hex:0", "hex:1025", "hex:-8", "int:8", f"hex:{2**32 + 8}"):
        with pytest.raises(ReplyError, match="^ERR bad KEYS"):
            call("FD.MADD", "f", "KEYS", stated, *LAYOUTS[0])
    for args in (["KEYS", "hex"], ["KEYS", *LAYOUTS[0]], ["KEYS", "hex"] * 2 + LAYOUTS[0]):
        with pytest.raises(ReplyError, match="^ERR syntax error"):
            call("FD.MADD", "f", *args)
    assert n_keys(call) == 0


@pytest.mark.parametrize("layout", ["WIDTH", "OFFSETS", "DIGESTS"])
def test_a_streamed_lookup_is_checked_and_still_streams(serve, layout):
    """The request is larger than all the daemon's buffers, so only a stream can answer it."""
    limits = ["--max-buffer-memory", "16MiB", "--max-connections", 10]
    call = serve("--engine", "cpu", "--fsync", "no", *limits).connect()
    make(call, "f", "text", "BLOOM")
    key = KEY * 8 if layout == "OFFSETS" else KEY
    call("BF.MADD", "f", key, key * 2)

    def keys(n):
        if layout == "OFFSETS":  # the first is longer, or they would go as WIDTH does
            ends = range(128, 64 * n + 65, 64)
            return [layout, struct.pack(f"<{n + 1}I", 0, *ends), key * (n + 1)]
        *words, data = LAYOUTS[0 if layout == "WIDTH" else 2]
        return [*words, data * n]

    n_many = (24 << 20) // len(key)
    assert call("FD.MEXISTS", "f", "KEYS", "text", *keys(n_many)) == b"\xff" * (n_many // 8)
    call.socket.sendall(encode("FD.MEXISTS", "f", "KEYS", "int", *keys(50_000)) + encode("PING"))
    assert str(call.read()).startswith("WRONGKEYS") and call.read() == b"PONG"


def test_a_write_that_is_overtaken_by_a_rename_adds_nothing_to_the_next_filter(daemon, call):
    """Goes on until the name has changed hands in the middle of an add several times."""
    digests, writer, n_overtaken = random.Random(1).randbytes(8 * 500_000), daemon.connect(), 0
    for _ in range(200):
        make(call, "f", "int", "BLOOM", 1e6)
        make(call, "next", "text", "BLOOM", 1e6)
        writer.send("FD.MADD", "f", "KEYS", "int", "DIGESTS", digests)
        while n_keys(call) == 0 and not select.select([writer.socket], [], [], 0)[0]:
            pass
        call("RENAME", "next", "f")
        n_overtaken += str(writer.read()).startswith("WRONGKEYS")
        assert n_keys(call) == 0
        if n_overtaken == 3:
            break
    assert n_overtaken > 0


@pytest.mark.parametrize("command", [["query"], ["add", "--print-new"]])
@pytest.mark.parametrize(
    ("before", "after"), [("text", "int"), ("hex:8", "hex:20"), ("hex", "hex:20")]
)
def test_a_running_command_stops_when_the_name_gets_another_format(
    daemon, call, command, before, after
):
    make(call, "f", before)
    options = ["-v"] if command == ["query"] else []
    line = b"1234567812345678\n"
    with subprocess.Popen(
        [FILTERD, *command, *options, "--server", daemon.address, "f"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        process.stdin.write(line)
        process.stdin.flush()
        assert process.stdout.readline() == line
        make(call, "f", after)
        printed, errors = process.communicate(line, TIMEOUT_S)
    assert process.returncode == (2 if command == ["query"] else 1)
    assert printed == b"" and f"the filter has {after} keys" in errors.decode()
    assert n_keys(call) == 0
