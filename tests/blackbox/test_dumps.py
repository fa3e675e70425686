"""SCANDUMP and LOADCHUNK, and FD.DUMP and FD.RESTORE."""

import contextlib
import random
import resource
import time
from pathlib import Path

import pytest
from churn import SPECS, Churn, n_present, repeating
from fake_clock import FakeClock
from harness import TIMEOUT_S, ReplyError, run
from nodes import eventually

KEYS = range(3000)


def dump(call, command, name):
    pairs = [call(command, name, 0)]
    while pairs[-1][0]:
        pairs.append(call(command, name, pairs[-1][0]))
    assert pairs.pop()[1] == (None if command == "CF.SCANDUMP" else b"")
    return pairs


@pytest.mark.parametrize("capacity", [100, 1_500_000], ids=["layers", "chunks"])
@pytest.mark.parametrize("family", ["BF", "CF"])
def test_a_copy_is_the_same_and_is_not_served_until_whole(daemon, call, family, capacity):
    call(f"{family}.INSERT", "f", "CAPACITY", capacity, "ITEMS", *KEYS, 7, 7)
    for cursor, chunk in dump(call, f"{family}.SCANDUMP", "f"):
        assert call("EXISTS", "copy") == 0
        assert daemon.connect()(f"{family}.LOADCHUNK", "copy", cursor, chunk) == b"OK"
    probes = range(20_000)
    assert call("BF.MEXISTS", "copy", *probes) == call("BF.MEXISTS", "f", *probes)
    assert call("CF.COUNT", "copy", 7) == (3 if family == "CF" else 1)
    original, copy = (call.fields(f"{family}.INFO", name) | {"Size": 0} for name in ("f", "copy"))
    assert original == copy


def test_restore_replaces_in_one_step_and_loadchunk_never_does(call):
    call("BF.ADD", "next", "ash")
    call("BF.ADD", "live", "oak")
    pairs = dump(call, "FD.DUMP", "next")
    with pytest.raises(ReplyError, match="item exists"):
        call("BF.LOADCHUNK", "live", *pairs[0])
    for pair in pairs:
        assert call("BF.MEXISTS", "live", "oak", "ash") == [1, 0]
        call("FD.RESTORE", "live", *pair)
    assert call("BF.MEXISTS", "live", "oak", "ash") == [0, 1]

    for pair in pairs[:-1]:
        call("BF.LOADCHUNK", "copy", *pair)
    call("BF.ADD", "copy", "meanwhile")
    with pytest.raises(ReplyError, match="item exists"):
        call("BF.LOADCHUNK", "copy", *pairs[-1])
    assert call("BF.EXISTS", "copy", "meanwhile") == 1


def tables(call, name):
    """The chunks of tables, without the dump's id."""
    chunks = [chunk[24:] for _, chunk in dump(call, "FD.DUMP", name)]
    return [chunk for chunk in chunks if 0 < int.from_bytes(chunk[8:16], "little") <= 2**32]


@pytest.mark.parametrize("kind", SPECS)
def test_a_dump_under_writes_is_exact_whichever_reply_to_a_resent_call_is_used(
    serve, tmp_path, kind
):
    clock, chance = FakeClock(tmp_path), random.Random(16)
    daemon = serve("--data-dir", tmp_path / "data", "--engine", "cpu", env=clock.env())
    churn, pool, cursor = Churn(daemon, kind), [daemon.connect() for _ in range(3)], 0
    call, command = pool[0], "CF.SCANDUMP" if kind == "cuckoo" else "BF.SCANDUMP"
    if kind == "window":  # so that its first generation ends during the dump
        clock.skip(4300)
        churn.kept = []
    while not call("EXISTS", "copy"):
        replies = []
        for _ in range(chance.choice([1, 2])):
            if cursor % 2**34 != 2**34 - 2 or not replies:  # the end's first reply sets the moment
                for _ in range(6):
                    churn.step()
            replies.append(chance.choice(pool)(command, kind, cursor))
        cursor, chunk = chance.choice(replies)
        call("FD.RESTORE", "copy", cursor, chunk)
        clock.skip(280 if kind == "window" and cursor % 2**34 <= 2 else 0)
    assert call(command, kind, cursor)[0] == 0
    assert n_present(call, "copy", churn.kept) == len(churn.kept)
    assert tables(call, "copy") == tables(call, kind)
    assert n_present(call, "copy", range(1000)) == (0 if kind == "window" else 1000)
    for key in churn.passing[-20:]:
        assert call("CF.COUNT", "copy", key) == call("CF.COUNT", kind, key) >= 2


@pytest.mark.parametrize("kind", SPECS)
def test_pull_under_writes_holds_all_that_came_before(daemon, call, tmp_path, kind):
    churn, server = Churn(daemon, kind), ["--server", daemon.address]
    with repeating(churn.step):
        for _ in range(3):
            before = churn.kept[:]
            run("pull", *server, kind, tmp_path / "f", "--force")
            run("push", *server, "copy", tmp_path / "f", "--force")
            assert n_present(call, "copy", before) == len(before)


def finish(call, name, pair):
    while pair[0]:
        call("FD.RESTORE", "copy", *pair)
        pair = call("FD.DUMP", name, pair[0])


def spool_bytes(daemon):
    """In the files that the daemon has open, and that have no name."""
    size = 0
    for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            size += link.stat().st_size if "/#" in str(link.readlink()) else 0
    return size


@pytest.mark.parametrize("kind", ["BLOOM", "CUCKOO"])
def test_no_flood_outruns_a_slow_reader_and_a_vanished_one_costs_little(serve, tmp_path, kind):
    limits = ["--max-buffer-memory", "64MiB", "--max-connections", 10, "--fsync", "no"]
    clock, chance = FakeClock(tmp_path), random.Random(16)
    daemon = serve("--data-dir", tmp_path / "data", "--engine", "cpu", *limits, env=clock.env())
    call, writer, batches = daemon.connect(), daemon.connect(), []
    call("FD.RESERVE", "f", kind, "CAPACITY", 2_000_000, "ERROR", 0.0002)

    def write():
        if len(batches) == 120:  # short of a snapshot, whose files have no names either
            return time.sleep(0.01)
        keys = random.Random(len(batches)).randbytes(8 * 20_000)
        commands = [("FD.MADD", "f", "DIGESTS", keys), ("FD.MADD", "f", "DIGESTS", keys[:80])]
        for command in [("MULTI",), *commands, ("EXEC",)] if len(batches) % 3 else commands:
            writer(*command)
        batches.append(keys)

    def has(keys):
        return call("FD.MEXISTS", "copy", "DIGESTS", keys) == b"\xff" * (len(keys) // 64)

    for _ in range(10):
        write()
    call("FD.DUMP", "f", 0)  # and never again
    pair = call("FD.DUMP", "f", 0)
    with repeating(write):
        while pair[0]:
            call("FD.RESTORE", "copy", *pair)
            n_batches = min(len(batches) + 16, 90)  # megabytes of changes between two chunks
            eventually(lambda n_batches=n_batches: len(batches) >= n_batches)
            pair = chance.choice([call("FD.DUMP", "f", pair[0]) for _ in range(2)])

    n_whole = next((n for n, keys in enumerate(batches) if not has(keys)), len(batches))
    assert n_whole >= 10
    assert 0.999 * n_whole <= call.fields("FD.INFO", "copy")["keys"] / 20_000 < n_whole + 1
    assert 0 < spool_bytes(daemon) < 2 * 2.5 * call.fields("FD.INFO", "copy")["host_bytes"]
    clock.skip(301)
    eventually(lambda: spool_bytes(daemon) == 0)


def test_adds_on_several_cores_do_not_outrun_a_dump(serve, tmp_path):
    limits = ["--max-buffer-memory", "16MiB", "--max-connections", 10, "--fsync", "no"]
    call = serve("--data-dir", tmp_path / "data", "--engine", "cpu", *limits).connect()
    call("FD.RESERVE", "f", "BLOOM", "CAPACITY", 20_000_000, "ERROR", 0.01)
    batches = [random.Random(seed).randbytes(8 * 400_000) for seed in range(7)]
    call("FD.MADD", "f", "DIGESTS", batches[0])
    pair = call("FD.DUMP", "f", 0)
    for keys in batches[1:]:
        call("FD.MADD", "f", "DIGESTS", keys)
    finish(call, "f", pair)
    assert call("FD.MEXISTS", "copy", "DIGESTS", batches[0]) == b"\xff" * 50_000


def test_dumps_that_fall_behind_leave_descriptors_for_everyone_else(serve, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (160, 160))

    options = ["--data-dir", tmp_path / "data", "--engine", "cpu", "--threads", 1, "--fsync", "no"]
    daemon = serve(*options, preexec_fn=limit)
    call, keys = daemon.connect(), random.Random(1).randbytes(8 * 70_000)
    dumps = []
    for name in range(10):
        call("FD.RESERVE", name, "BLOOM", "CAPACITY", 100_000, "ERROR", 0.001)
        dumps += [call("FD.DUMP", name, 0) for _ in range(16)]
        call("FD.MADD", name, "DIGESTS", keys)
        call("BF.ADD", name, "spools")
    assert call("SAVE") == daemon.connect()("SAVE") == b"OK"
    with pytest.raises(ReplyError, match="given up"):
        call("FD.DUMP", 0, dumps[0][0])
    finish(call, 9, dumps[-1])
    assert call("FD.MEXISTS", "copy", "DIGESTS", keys) == b"\xff" * (len(keys) // 64)


def test_vanished_readers_are_given_up_but_a_quiet_filter_needs_nothing_kept(serve, tmp_path):
    clock = FakeClock(tmp_path)
    call = serve("--data-dir", tmp_path / "data", "--engine", "cpu", env=clock.env()).connect()
    for name in ("quiet", "busy"):
        call("BF.ADD", name, "early")
    quiet, first, *_, last = (call("FD.DUMP", name, 0) for name in ["quiet"] + ["busy"] * 17)
    call("BF.ADD", "busy", "late")
    with pytest.raises(ReplyError, match="given up"):
        call("FD.DUMP", "busy", first[0])
    call("FD.DUMP", "busy", call("FD.DUMP", "busy", last[0])[0])
    with pytest.raises(ReplyError, match="only the latest chunk"):
        call("FD.DUMP", "busy", last[0])
    deadline = time.monotonic() + TIMEOUT_S
    clock.skip(301)
    with pytest.raises(ReplyError, match="given up"):
        while time.monotonic() < deadline:
            call("BF.ADD", "waking", 1)  # the daemon's sleep does not see the skip
            call("DEL", "waking")
            call.send("FD.DUMP", "busy", last[0])
            if "only the latest" not in str(reply := call.read()):
                raise reply
    finish(call, "quiet", quiet)
    assert call("BF.EXISTS", "copy", "early") == 1


@pytest.mark.parametrize("change", ["FD.CLEAR f", "RENAME other f", "DEL f; BF.ADD f x"])
def test_a_dump_never_goes_on_with_another_filter(call, change):
    for name in ("f", "other"):
        call("BF.ADD", name, name)
    cursor, _ = call("BF.SCANDUMP", "f", 0)
    for command in change.split(";"):
        call(*command.split())
    with pytest.raises(ReplyError, match="cleared or replaced"):
        call("BF.SCANDUMP", "f", cursor)


def test_bad_chunks_load_nothing(call):
    call("BF.INSERT", "f", "CAPACITY", 1_500_000, "ITEMS", *KEYS)
    first, second, *rest = dump(call, "BF.SCANDUMP", "f")
    flipped = [second[0], second[1][:-99] + bytes([second[1][-99] ^ 1]) + second[1][-98:]]
    for pairs in ([flipped, *rest], [[second[0], second[1][:-1]], *rest], rest):
        call("BF.LOADCHUNK", "copy", *first)
        for pair in pairs:
            with pytest.raises(ReplyError, match="^ERR"):
                call("BF.LOADCHUNK", "copy", *pair)
    with pytest.raises(ReplyError, match="^WRONGTYPE"):
        call("CF.LOADCHUNK", "copy", *first)
    for cursor in (-1, "next", 12345, 2**64):
        with pytest.raises(ReplyError, match="^ERR"):
            call("BF.SCANDUMP", "f", cursor)
    assert call("KEYS", "*") == [b"f"]
