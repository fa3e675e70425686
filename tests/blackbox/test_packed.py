"""The FD.* commands."""

import random
import re
import struct
import time
from itertools import accumulate
from pathlib import Path

import pytest
import xxhash
from harness import TIMEOUT_S, ReplyError, bits


@pytest.fixture
def call(serve):
    return serve("--engine", "cpu", "--fsync", "no", "--max-memory", "256MiB").connect()


def reserve(call, name, kind="BLOOM", *options, capacity=10_000):
    assert call("FD.RESERVE", name, kind, "CAPACITY", capacity, "ERROR", 1e-7, *options) == b"OK"


def offsets(items):
    return struct.pack(f"<{len(items) + 1}I", 0, *accumulate(map(len, items)))


def integers(numbers):
    return ["WIDTH", 8, struct.pack(f"<{len(numbers)}Q", *numbers)]


FORMS = [
    lambda keys: ["WIDTH", 5, b"".join(keys)],
    lambda keys: ["offsets", offsets(keys), b"".join(keys)],
    lambda keys: ["DIGESTS", b"".join(xxhash.xxh3_64_digest(key)[::-1] for key in keys)],
]


def test_every_form_means_the_same_keys(call):
    draw, copies = random.Random(5), {}
    reserve(call, "f", "CUCKOO", capacity=50)
    universe = [draw.randbytes(5) for _ in range(3000)]
    for _ in range(40):
        keys = draw.choices(universe, k=draw.choice([0, 1, 9, 2500]))
        expected = []
        for key in keys:
            expected.append(not copies.get(key))
            copies[key] = copies.get(key, 0) + 1
        assert bits(call("FD.MADD", "f", *draw.choice(FORMS)(keys)), len(keys)) == expected

        keys = draw.choices(universe, k=1000)
        expected = []
        for key in keys:
            expected.append(bool(copies.get(key)))
            copies[key] = copies.get(key, 0) - expected[-1]
        assert bits(call("FD.MDEL", "f", *draw.choice(FORMS)(keys)), len(keys)) == expected

        present = bits(call("FD.MEXISTS", "f", *draw.choice(FORMS)(universe)), len(universe))
        assert present == [bool(copies.get(key)) for key in universe]
    assert call("CF.MEXISTS", "f", *universe) == present


def test_a_filter_that_does_not_exist_is_an_error(call):
    reserve(call, "f")
    calls = """FD.MEXISTS none WIDTH 1 k; FD.MADD none WIDTH 1 k; FD.MDEL none WIDTH 1 k;
        FD.INFO none; FD.CLEAR none; FD.MERGE none f; FD.MERGE f none; FD.DUMP none 0"""
    for args in calls.split(";"):
        with pytest.raises(ReplyError, match="^ERR no such filter 'none'$"):
            call(*args.split())


def test_a_malformed_batch_applies_nothing(call):
    reserve(call, "f", "BLOOM", "KEYS", "int")
    one, two = offsets([[0]]), offsets([[0, 0]])
    for args in [
        ["WIDTH", 0, ""],
        ["WIDTH", -8, "12345678"],
        ["WIDTH", 8, "123456789"],
        ["WIDTH", 4, "12345678"],
        ["WIDTH", "12345678"],
        ["DIGESTS", "1234567"],
        ["DIGESTS", "12345678", "more"],
        ["OFFSETS", "", ""],
        ["OFFSETS", struct.pack("<3I", 0, 8, 99), "12345678"],
        ["OFFSETS", struct.pack("<3I", 0, 8, 9), "123456789"],
        ["GROUPS", one],
        ["GROUPS", one, "MAXSEEN"],
        ["GROUPS", two, *integers([1])],
        ["GROUPS", one, *integers([1, 2])],
        ["GROUPS", struct.pack("<3I", 0, 2, 1), *integers([1])],
        ["GROUPS", one, "MAXSEEN", 80, *integers([1])],
        ["MAXSEEN", 0.5, *integers([1])],
    ]:
        for command in ("FD.MADD", "FD.MEXISTS"):
            with pytest.raises(ReplyError, match="^ERR"):
                call(command, "f", *args)
    with pytest.raises(ReplyError, match="^WRONGTYPE"):
        call("FD.MDEL", "f", *integers([1]))
    assert call.fields("FD.INFO", "f")["keys"] == 0


@pytest.mark.parametrize("kind", ["BLOOM", "CUCKOO"])
def test_a_full_filter_says_how_many_keys_it_took(call, kind):
    reserve(call, "f", kind, "NONSCALING", capacity=100)
    with pytest.raises(ReplyError, match=r"^FULL applied \d+ of 999 keys") as error:
        call("FD.MADD", "f", *integers(range(999)))
    n_applied = int(str(error.value).split()[2])
    assert n_applied >= 100
    present = bits(call("FD.MEXISTS", "f", *integers(range(999))), 999)
    assert present == [key < n_applied for key in range(999)]
    with pytest.raises(ReplyError, match="^FULL applied 0 of 1 groups"):
        call("FD.MADD", "f", "GROUPS", offsets([[0] * 50]), *integers(range(1000, 1050)))


def test_reserve_names_what_is_wrong(call):
    reserve(call, "taken")
    for args, cause in {
        "taken CUCKOO CAPACITY 9 ERROR 0.1": "^ERR item exists$",
        "f XOR CAPACITY 9 ERROR 0.1": "BLOOM or CUCKOO",
        "f BLOOM CAPACITY 9": "both CAPACITY and ERROR",
        "f BLOOM CAPACITY 0.01 ERROR 1000": "CAPACITY must",
        "f BLOOM CAPACITY 9 ERROR nan": "ERROR must",
        "f BLOOM CAPACITY 9 ERROR": "ERROR must",
        "f BLOOM CAPACITY 1e30 ERROR 0.1": "CAPACITY must",
        "f BLOOM CAPACITY 1e18 ERROR 0.1": "bytes",
        "f CUCKOO CAPACITY 1e10 ERROR 0.001": r"^OOM .*\d{11} bytes are needed",
        "f BLOOM CAPACITY 1e9 ERROR 1e-12": "^ERR .*e-1",
        "f BLOOM CAPACITY 9 ERROR 0.1 KEYS float": "KEYS must",
        "f BLOOM CAPACITY 9 ERROR 0.1 WINDOW 0": "WINDOW must",
        "f CUCKOO CAPACITY 9 ERROR 0.1 WINDOW 60": "(?i)window",
        "f BLOOM CAPACITY 9 ERROR 0.1 FAST": "unknown argument 'FAST'",
    }.items():
        with pytest.raises(ReplyError, match=cause):
            call("FD.RESERVE", *args.split())
    assert call("DBSIZE") == 1


@pytest.mark.parametrize("share", [0, 0.5, 0.8, None])
def test_groups_agree_with_an_exact_set(call, share):
    draw, seen = random.Random(7), set()
    reserve(call, "f", capacity=100)
    for _ in range(5):
        groups = [draw.sample(range(3000), draw.choice([0, 1, 5, 10, 40])) for _ in range(100)]
        keys = integers(sum(groups, []))
        hits = call("FD.MEXISTS", "f", "GROUPS", offsets(groups), *keys)
        assert struct.unpack("<100I", hits) == tuple(len(seen & set(group)) for group in groups)

        condition = [] if share is None else ["MAXSEEN", share]
        added, hits = call("FD.MADD", "f", "GROUPS", offsets(groups), *condition, *keys)
        answers = zip(groups, bits(added, 100), struct.unpack("<100I", hits), strict=True)
        for group, was_added, n_hits in answers:
            assert n_hits == len(seen & set(group))
            assert was_added == (share is None or 10 * n_hits <= round(10 * share) * len(group))
            seen |= set(group) if was_added else set()


def test_a_window_remembers_for_its_length_and_then_forgets(call):
    reserve(call, "f", "BLOOM", "WINDOW", 1)
    assert call.fields("FD.INFO", "f")["window_seconds"] == 1
    before_add = time.time()
    call("BF.MADD", "f", "once", "often")
    while call("BF.EXISTS", "f", "once"):
        assert time.time() < before_add + TIMEOUT_S
        last_add = time.time()
        call("BF.ADD", "f", "often")
        time.sleep(0.02)
    assert time.time() >= before_add + 1
    assert call("BF.EXISTS", "f", "often") or time.time() >= last_add + 1


def test_merge_and_clear(call):
    for i, name in enumerate("abc"):
        reserve(call, name)
        call("FD.MADD", name, *integers(range(1000 * i, 1000 * (i + 1))))
    reserve(call, "larger", capacity=99_999)
    reserve(call, "cuckoo", "CUCKOO")
    reserve(call, "hex", "BLOOM", "KEYS", "hex")
    for other in ("larger", "cuckoo", "hex"):
        with pytest.raises(ReplyError):
            call("FD.MERGE", "a", "b", other)
    assert call("FD.MEXISTS", "a", *integers([1000])) == b"\0"

    assert 0 < float(call("FD.MERGE", "a", "b", "c", "a")) < 1e-7
    present = bits(call("FD.MEXISTS", "a", *integers(range(4000))), 4000)
    assert present == [key < 3000 for key in range(4000)]

    call("EXPIRE", "a", 500)
    assert call("FD.CLEAR", "a") == b"OK"
    assert not any(call("FD.MEXISTS", "a", *integers(range(4000))))
    assert call("TTL", "a") > 0 and call.fields("FD.INFO", "a")["capacity"] == 10_000


def test_info_has_the_specified_fields(call):
    reserve(call, "f", "CUCKOO", "KEYS", "int", capacity="1e4")
    call("FD.MADD", "f", *integers([*range(5000), 0]))
    call("HELLO", 3)
    info = call.fields("FD.INFO", "f")
    table = (Path(__file__).parents[2] / "proto/README.md").read_text().split("## FD.INFO")[1]
    named = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*", table.split("\n## ")[0])))
    assert list(info) == named
    assert (info["kind"], info["key_type"], info["placement"]) == (b"cuckoo", b"int", b"cpu")
    assert (info["key_bytes"], info["capacity"], info["error_rate"]) == (8, 10_000, 1e-7)
    assert (info["keys"], info["estimated_keys"]) == (5001, 5000)
    assert info["fill"] == pytest.approx(0.5, abs=0.01)
    assert 0 < info["estimated_error_rate"] < 1e-7
    assert info["host_bytes"] > 40_000 and info["card_bytes"] == 0
    call("BF.RESERVE", "g", "1e-9", 1000)
    assert call.fields("FD.INFO", "g")["max_keys"] == 4_611_686_019


def test_selftest_skips_what_needs_a_card(serve):
    daemon = serve("--engine", "cpu", env={"CUDA_VISIBLE_DEVICES": ""})
    report = daemon.connect()("FD.SELFTEST").decode()
    assert re.search(r"(?m)^[1-9]\d* passed, 0 failed, [1-9]\d* skipped$", report)
    assert not re.search(r"(?m)^(passed +GPU|skipped)", report) and report.count("no GPU") == 1
