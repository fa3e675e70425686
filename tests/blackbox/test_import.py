"""RedisBloom's dumps and DCSO's files, and every way to read or write what they become."""

import hashlib
import itertools
import json
import random
import struct
from pathlib import Path

import pytest
from crash_model import copy_filter
from foreign_filters import MURMUR_64, Bloom, Cuckoo, Dcso, Source, murmur_32, murmur_64a
from harness import FILTERD_STANDIN, ReplyError, bits, encode, run

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v2"
WORDS = [b"%08d" % i for i in range(100)]  # as wide as the keys that go straight into slabs
OLD = [b"%d" % i + b"x" * (i % 23) for i in range(200)] + WORDS
NEW = [b"new%d" % i for i in range(600)]
OTHERS = [b"o%07d" % i for i in range(700)]
FILTERS = {
    "bloom": Bloom(OLD),
    "bloom-fixed": Bloom(OLD, 1000, options=13),
    "bloom-32-bit-rounded": Bloom(OLD, options=0),
    "cuckoo": Cuckoo(OLD),
    "cuckoo-wide-equal": Cuckoo(OLD, 8, 11, 1),
    "cuckoo-fixed": Cuckoo(OLD, 256, 4, 0),
}
BLOOM, CUCKOO = FILTERS["bloom"], FILTERS["cuckoo"]


def offsets(keys):
    ends = itertools.accumulate(map(len, keys), initial=0)
    return "OFFSETS", struct.pack(f"<{len(keys) + 1}I", *ends), b"".join(keys)


def pipeline(call, commands):
    call.socket.sendall(b"".join(encode(*command) for command in commands))
    return [call.read() for _ in commands]


def lines(keys):
    return b"".join(key + b"\n" for key in keys)


def test_the_writers_follow_known_values():
    assert murmur_64a(b"hello", MURMUR_64) == 0x5BA5B8A59803E699
    assert murmur_64a(b"hello", 0x5BA5B8A59803E699) == 0xA7D451D588A0C2A4
    assert murmur_64a(b"hello", 0) == 0x1E68D17C457BF117
    assert murmur_32(b"foobar", 0x9747B28C) == 0xD0E47BBE
    assert (
        bytes(Dcso([b"hello"], 10, 0.01))[24:].hex()
        == "07000000000000005f00000000000000010000000000000000002000402a00000404000000000000"
    )  # from DCSO's tool


@pytest.mark.parametrize("name", FILTERS)
def test_every_lookup_gives_the_old_answers(call, name):
    old = FILTERS[name]
    old.load(call, "f")
    keys = [b"", *OLD, *OTHERS]
    expected = [key in old for key in keys]
    assert call("BF.MEXISTS", "f", *keys) == expected
    assert pipeline(call, [("CF.EXISTS", "f", key) for key in keys]) == expected
    assert pipeline(call, [("MULTI",), ("CF.MEXISTS", "f", *keys), ("EXEC",)])[2] == [expected]
    assert [call("CF.COUNT", "f", key) > 0 for key in keys[::10]] == expected[::10]
    hits = call("FD.MEXISTS", "f", "GROUPS", struct.pack("<3I", 0, 9, len(keys)), *offsets(keys))
    assert struct.unpack("<2I", hits) == (sum(expected[:9]), sum(expected[9:]))
    for n_times in (1, 64):  # the larger are answered as they arrive
        reply = call("FD.MEXISTS", "f", *offsets(keys[1:] * n_times))
        assert reply == reply[:125] * n_times and bits(reply[:125], 1000) == expected[1:]
        reply = call("FD.MEXISTS", "f", "WIDTH", 8, b"".join(WORDS + OTHERS) * n_times)
        assert reply == reply[:100] * n_times and bits(reply[:100], 800) == expected[201:]
    info = call.fields("FD.INFO", "f")
    assert (info["keys"], info["frozen_layers"]) == (old.header()[0] + 256, len(old.tables))


@pytest.mark.parametrize("name", FILTERS)
def test_new_keys_join_the_old_through_crashes_and_copies(serve, tmp_path, name):
    def start(data="data"):
        daemon = serve("--data-dir", tmp_path / data, "--engine", "cpu")
        return daemon, daemon.connect()

    old, (daemon, call) = FILTERS[name], start()
    old.load(call, "first")
    add = "BF.ADD" if old.family == "BF" else "CF.ADDNX"
    n_keys = call.fields("FD.INFO", "first")["keys"]
    assert not any(pipeline(call, [(add, "first", key) for key in OLD]))
    assert call.fields("FD.INFO", "first")["keys"] == n_keys
    mixed = [key for pair in zip(OLD, NEW, strict=False) for key in pair]
    was_new = bits(call("FD.MADD", "first", *offsets(mixed)), len(mixed))
    expected = [key not in old for key in mixed]
    assert all(map(int.__le__, was_new, expected)) and sum(was_new) > sum(expected) - 15
    call("RENAME", "first", "f")
    call("SAVE")
    pipeline(call, [(add, "f", key) for key in NEW])
    keys = OLD + NEW + OTHERS
    answers = call("BF.MEXISTS", "f", *keys)
    assert all(answers[:900]) and sum(answers[900:]) < sum(key in old for key in OTHERS) + 35

    copy_filter(call, "f", "copy")
    run("pull", "--server", daemon.address, "f", tmp_path / "f.flt")
    assert run("query", tmp_path / "f.flt", stdin=lines(keys)).stdout == lines(
        itertools.compress(keys, answers)
    )
    run("backup", "--server", daemon.address, tmp_path / "backup")
    daemon.kill()
    for data in ("data", "backup"):
        call = start(data)[1]
        assert call("BF.MEXISTS", "f", *keys) == call("BF.MEXISTS", "copy", *keys) == answers


def test_a_filter_that_may_not_grow_keeps_its_limit_and_clears_to_its_size(call):
    FILTERS["bloom-fixed"].load(call, "f")
    assert call("BF.INFO", "f", "CAPACITY") == [1000]
    *applied, refusal = call("BF.MADD", "f", *NEW, *OTHERS)
    assert "full" in str(refusal) and call("BF.CARD", "f") == 1000
    assert all(call("BF.MEXISTS", "f", *(NEW + OTHERS)[: len(applied)], *OLD))
    call("FD.CLEAR", "f")
    assert not any(call("BF.MEXISTS", "f", *OLD)) and call("BF.INFO", "f", "CAPACITY") == [1000]
    assert call("FD.MEXISTS", "f", "DIGESTS", bytes(8)) == b"\0"


def test_deletes_take_no_other_key(serve, tmp_path):
    daemon = serve("--data-dir", tmp_path / "data", "--engine", "cpu")
    call, rng = daemon.connect(), random.Random(5)
    crowded = Cuckoo(OLD + OLD[:20], 4, 4)  # so that many keys match each other
    crowded.load(call, "f")
    call("CF.INSERT", "f", "ITEMS", *NEW, OLD[50])
    assert call("CF.COUNT", "f", OLD[0]) >= 2 and call("CF.COUNT", "f", OLD[50]) >= 2
    in_both = [OLD[50], *(key for key in NEW if key in crowded)]
    assert len(in_both) > 20 and not any(call("FD.MDEL", "f", *offsets(in_both)))

    held, n_removed = rng.sample(OLD + OLD[:20] + NEW, 920), 0
    while len(held) > 120:
        gone, held = held[:40], held[40:]
        n_removed += sum(bits(call("FD.MDEL", "f", *offsets(gone)), 40))
        assert all(call("CF.MEXISTS", "f", *held))
    info, answers = call.fields("CF.INFO", "f"), call("CF.MEXISTS", "f", *OLD, *NEW)
    assert info["Number of items deleted"] == n_removed > 600 and sum(answers[:300]) < 120
    assert info["Number of items inserted"] == 921 - n_removed
    daemon.kill()
    call = serve("--data-dir", tmp_path / "data", "--engine", "cpu").connect()
    assert call("CF.MEXISTS", "f", *OLD, *NEW) == answers
    assert call.fields("CF.INFO", "f") | {"Size": 0} == info | {"Size": 0}


def test_what_cannot_be_right_is_refused(call):
    BLOOM.load(call, "f"), BLOOM.load(call, "twin"), CUCKOO.load(call, "c")
    call("BF.ADD", "own", "key")
    group = "GROUPS", struct.pack("<2I", 0, 1)
    for command, cause in [
        (("FD.MEXISTS", "f", "DIGESTS", bytes(8)), "^WRONGKEYS .*send the keys"),
        (("FD.MEXISTS", "f", *group, "DIGESTS", bytes(8)), "^WRONGKEYS"),
        (("FD.MEXISTS", "f", "DIGESTS", bytes(800_000)), "^WRONGKEYS"),
        (("FD.MADD", "f", "DIGESTS", bytes(8)), "^WRONGKEYS"),
        (("FD.MDEL", "c", "DIGESTS", bytes(8)), "^WRONGKEYS"),
        (("FD.MADD", "f", *group, *offsets([b"a"])), "no conditional adds"),
        (("FD.MERGE", "f", "twin"), "imported filter cannot be merged"),
        (("FD.MERGE", "own", "f"), "imported filter cannot be merged"),
        (("CF.DEL", "f", OLD[0]), "^WRONGTYPE"),
    ]:
        with pytest.raises(ReplyError, match=cause):
            call(*command)


def test_a_bad_dump_is_refused_and_leaves_nothing(serve, tmp_path):
    call = serve("--data-dir", tmp_path / "data", "--max-memory", "8MiB").connect()
    (_, header), second, third, *rest = BLOOM.chunks(50)
    for bad, cause in [
        (header[:-4], "upgrade that server"),
        (header[:28] + struct.pack("<Q", 2**20) + header[36:], "impossible shape"),
        (header[:60] + bytes(4) + header[64:], "impossible shape"),
        (header[:44] + struct.pack("<d", float("nan")) + header[52:], "impossible capacity or"),
        (header[:20] + struct.pack("<Q", 2**30) + header[28:], "^OOM .*--max-memory"),
        (CUCKOO.header(), "^WRONGTYPE"),
    ]:
        with pytest.raises(ReplyError, match=cause):
            call("BF.LOADCHUNK", "f", 1, bad)
    with pytest.raises(ReplyError, match="impossible shape"):
        call("CF.LOADCHUNK", "f", 1, Cuckoo([], 24).header())
    assert call.info()["used_memory"] == "0"
    call("BF.LOADCHUNK", "f", 1, header), call("BF.LOADCHUNK", "f", *second)
    for pair, cause in [(second, "already"), (rest[0], "missing"), ((10**6, b"x"), "not fit")]:
        with pytest.raises(ReplyError, match=cause):
            call("BF.LOADCHUNK", "f", *pair)
    for pair in third, *rest:
        assert call("EXISTS", "f") == 0
        call("BF.LOADCHUNK", "f", *pair)
    assert all(call("BF.MEXISTS", "f", *OLD))


def test_two_restores_of_one_name_never_mix(daemon):
    keys = [[b"%c%d" % (letter, i) for i in range(30)] for letter in b"ab"]
    early, late = (Bloom(each).chunks(16) for each in keys)
    first, second = daemon.connect(), daemon.connect()
    first("BF.LOADCHUNK", "f", *early[0]), first("BF.LOADCHUNK", "f", *early[1])
    second("BF.LOADCHUNK", "f", *late[0]), second("BF.LOADCHUNK", "f", *late[1])
    with pytest.raises(ReplyError, match="another connection"):
        first("BF.LOADCHUNK", "f", *early[2])
    for pair in late[2:]:
        second("BF.LOADCHUNK", "f", *pair)
    assert all(first("BF.MEXISTS", "f", *keys[1]))


def test_hundreds_of_layers_are_answered(call):
    Cuckoo(OLD, 1, 2, 1).load(call, "f")
    assert call.fields("FD.INFO", "f")["frozen_layers"] == 150
    assert call("FD.MEXISTS", "f", "WIDTH", 8, b"".join(WORDS) * 100) == b"\xff" * 1250


def test_the_card_is_never_asked(serve, tmp_path):
    for is_first in (True, False):
        daemon = serve("--data-dir", tmp_path / "data", "--engine", "gpu", binary=FILTERD_STANDIN)
        call = daemon.connect()
        if is_first:
            BLOOM.load(call, "f")
            call("BF.MADD", "f", *OTHERS)
        reply = call("FD.MEXISTS", "f", "WIDTH", 8, b"".join(WORDS + OTHERS) * 50)
        assert reply == b"\xff" * 5000 and call.fields("FD.INFO", "f")["placement"] == b"cpu"
        assert daemon.stop() == 0


def test_a_server_is_copied_with_its_expiry(daemon, call):
    filters = {b"b\0": BLOOM, b"c": CUCKOO, b"empty": Cuckoo([], 64, 4)}
    with Source(filters, {b"c": 500_000, b"empty": 900_000}) as source:
        command = "import", "--from", source.address, "--server", daemon.address
        assert b"imported 3 filters" in run(*command).stderr
        assert b"--force" in run(*command, "c", status=1).stderr
        assert b"no such filter" in run(*command, "gone", status=1).stderr
        call("CF.ADD", "empty", "key")
        run(*command, "--force")
    assert all(call("BF.MEXISTS", b"b\0", *OLD) + call("CF.MEXISTS", "c", *OLD))
    assert [round(call("TTL", name), -2) for name in filters] == [0, 500, 900]
    assert call("TTL", b"b\0") == -1 and call("CF.EXISTS", "empty", "key") == 0


@pytest.mark.parametrize(("when", "n_keys"), [(b"a", 9), (b"a", 600), (b"b", 9)])
def test_a_write_to_the_source_fails_the_import(daemon, call, when, n_keys):
    with Source({b"a": Bloom(OLD), b"b": BLOOM}) as source:

        def write(name, cursor):
            if name == when and cursor == 1:
                for key in NEW[:n_keys]:
                    source.filters[b"a"].add(key)

        source.on_dump = write
        done = run("import", "--from", source.address, "--server", daemon.address, status=1)
    assert b"'a'" in done.stderr and b"it changed" in done.stderr
    assert call("EXISTS", "a") == (when == b"b")


def test_nothing_is_left_behind_in_silence(daemon, call):
    with Source({b"a": BLOOM}) as source:
        command = "import", "--from", source.address, "--server", daemon.address
        source.databases |= {2: {}, 13: {b"c": CUCKOO}}
        assert b"database 13" in run(*command, status=1).stderr and call("DBSIZE") == 0
        assert b"warning" not in run(*command, "--from-db", 13).stderr
        assert call("KEYS", "*") == [b"c"]

        del source.databases[13]
        source.n_other_keys, source.info = 7, b"\r\ncluster_enabled:1"
        told = run(*command).stderr
        assert b"stay behind: 7" in told and b"node of a cluster" in told and call("DBSIZE") == 2

        source.on_dump = lambda name, cursor: source.filters.setdefault(b"late", Cuckoo([]))
        told = run(*command, "--force", status=1).stderr
        assert b"'late'" in told and b"made during the import" in told


def test_a_source_past_a_limit_is_not_called_old(daemon):
    deep = Cuckoo([b"a"], 1, 1, 1)
    deep.tables *= 4097
    with Source({b"a": deep}) as source:
        done = run("import", "--from", source.address, "--server", daemon.address, status=1)
    assert b"1 to 4096 layers" in done.stderr


@pytest.mark.parametrize("old", [Bloom(OLD, 1000, 1e-30), Bloom(OLD, 1600, 1e-30, 13)])
def test_max_keys_is_where_adds_end(daemon, call, tmp_path, old):
    old.load(call, "f")
    max_keys = call.fields("FD.INFO", "f")["max_keys"]
    with pytest.raises(ReplyError, match="^FULL"):
        call("FD.MADD", "f", "WIDTH", 8, random.Random(1).randbytes(8 * 100_000))
    run("pull", "--server", daemon.address, "f", tmp_path / "f")
    info = json.loads(run("info", tmp_path / "f", "--json").stdout)
    assert max_keys == info["max_keys"] == info["keys"]


def test_a_large_file_is_read_whole(tmp_path):
    """Of other files of this size, a lookup reads only the pieces that its digest names."""
    run("import", "-", "-o", tmp_path / "f", stdin=bytes(Dcso(OLD[:2], 4_000_000, 1e-7)))
    assert (tmp_path / "f").stat().st_size > 16 << 20
    assert run("query", tmp_path / "f", stdin=lines(OLD[1:2])).stdout == lines(OLD[1:2])


def test_a_dcso_file_finds_its_hashes_in_either_case(tmp_path):
    hashes = [hashlib.sha1(key).hexdigest().upper().encode() for key in OLD + OTHERS]
    old, source, path = Dcso(hashes[:300], 300, 0.02), tmp_path / "in.bloom", tmp_path / "f.flt"
    source.write_bytes(bytes(old) + b"the publisher's note")
    run("import", source, "-o", path)
    assert run("query", path, stdin=lines(hashes)).stdout == lines(filter(old.__contains__, hashes))
    lower = lines(hashes[:300]).lower()
    assert run("query", path, stdin=lower).stdout == lower
    assert json.loads(run("info", path, "--json").stdout)["frozen_layers"] == 1
    assert b"cannot be merged" in run("merge", path, path, "-o", tmp_path / "m", status=1).stderr
    run("import", "-", "--exact", "-o", path, stdin=bytes(old))
    expected = lines(filter(old.__contains__, lower.split()))
    assert run("query", path, stdin=lower).stdout == expected

    for bad, cause in (bytes(old)[:-1], b"cut short"), (b"\x1f\x8b" * 50, b"uncompressed"):
        assert cause in run("import", "-", "-o", path, stdin=bad, status=1).stderr
    assert run("query", path, stdin=lower).stdout == expected


@pytest.mark.parametrize("is_served", [False, True])
def test_query_and_add_send_the_keys(daemon, tmp_path, is_served):
    old, path = Dcso(OLD, 5000, 1e-9), tmp_path / "f.flt"
    run("import", "-", "-o", path, stdin=bytes(old))
    run("push", "--server", daemon.address, "f", path)
    served = "--server", daemon.address, "f"
    query, add = ("query", *served), ("add", *served)
    if not is_served:
        query, add = ("query", path), ("add", "--filter", path)
    new = [b"n%d" % i for i in range(3000)]  # several requests
    assert run(*add, "--print-new", stdin=lines(OLD + new + OLD)).stdout == lines(new)
    assert b"900 keys, 600 new" in run(*add, stdin=lines(OLD + NEW)).stderr
    held = OLD + new + NEW
    for options, head, row in [
        ([], b"", b"%s"),
        (["--column", "key"], b"n,key\n1,\n", b'1,"%s"'),
        (["--field", "key"], b"", b'{"key":"%s"}'),
    ]:
        rows = [row % key for key in OTHERS + held]
        printed = run(*query, "--keys", "text", *options, stdin=head + lines(rows)).stdout
        assert printed == head[:6] + lines(rows[len(OTHERS) :])


@pytest.mark.parametrize("name", ["bloom", "cuckoo"])
def test_stored_frozen_layers_still_open(name):
    """Each is FILTERS[name] with NEW[:100] added."""
    printed = run(
        "query", FIXTURES / f"frozen-{name}.filter", stdin=lines(OLD + NEW[:100] + OTHERS)
    )
    passed = {*OLD, *NEW[:100], *filter(FILTERS[name].__contains__, OTHERS)}
    assert passed <= set(printed.stdout.split()) and printed.stdout.count(b"\n") < len(passed) + 10
