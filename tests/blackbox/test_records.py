"""The RECORDS form of FD.MEXISTS and FD.MADD, and receipts."""

import random
import re
import time
from array import array

import pytest
from exact_sets import offsets
from harness import FILTERD_STANDIN, TIMEOUT_S, ReplyError, bits

SPAN = 7
WORDS = [f"w{i}".encode() for i in range(5000)]


@pytest.fixture
def call(serve):
    return serve("--engine", "cpu", "--fsync", "no").connect()


def reserve(call, *options, name="f", kind="BLOOM", capacity=400_000, span=SPAN):
    rate = 1e-9 if kind == "BLOOM" else 1e-8
    words = ["CAPACITY", capacity, "ERROR", rate, "KEYS", f"words:{span}", *options]
    assert call("FD.RESERVE", name, kind, *words) == b"OK"


def packed(records):
    return "RECORDS", offsets(map(len, records)), b"".join(records)


def pairs(reply):
    counts = array("I", reply)
    return list(zip(counts[::2], counts[1::2], strict=True))


def add(call, records, *options):
    added, counts = call("FD.MADD", "f", *packed(records), *options)
    return bits(added, len(records)), pairs(counts)


def prose(rng, n_words):
    return b" ".join(rng.choices(WORDS, k=n_words))


class Model:
    """Takes the records one by one."""

    def __init__(self):
        self.seen, self.records = set(), [b""]

    @staticmethod
    def keys(record):
        words = tuple(record.split())
        if len(words) < SPAN:
            return [words] * (len(words) >= 5)
        return [words[i : i + SPAN] for i in range(len(words) - SPAN + 1)]

    def count(self, record):
        keys = self.keys(record)
        return sum(key in self.seen for key in keys), len(keys)

    def add(self, records, share):
        added, counts = [], []
        for record in records:
            counts.append(self.count(record))
            added.append(counts[-1][0] / max(counts[-1][1], 1) <= share)
            self.seen.update(self.keys(record) * added[-1])
        return added, counts

    def draw(self, rng, n_records, most_words):
        """New ones, copies and partial copies, also of the same batch."""
        for _ in range(n_records):
            copied = rng.choice(self.records) if rng.random() < 0.5 else b""
            fresh = prose(rng, rng.randint(0, most_words) * (not copied or rng.random() < 0.5))
            self.records.append(b" ".join([*copied.split()[-most_words:], fresh]))
        return self.records[len(self.records) - n_records :]


# Requests that a loop cuts, more records than a slice holds, and records longer than a slab.
SHAPES = [(0, 0), (1, 30), (9, 8), (60, 40), (4200, 9), (3, 50_000)]


def check_against_model(call, seed):
    rng, model = random.Random(seed), Model()
    for n_records, most_words in rng.sample(SHAPES, len(SHAPES)):
        records, share = model.draw(rng, n_records, most_words), rng.choice([0, 0.5, 0.8, 1])
        assert add(call, records, "MAXSEEN", share) == model.add(records, share)
        records = model.draw(rng, n_records, most_words)
        reply = call("FD.MEXISTS", "f", "KEYS", f"words:{SPAN}", *packed(records))
        assert pairs(reply) == list(map(model.count, records))


@pytest.mark.parametrize(("kind", "capacity"), [("BLOOM", 400_000), ("CUCKOO", 1000)])
def test_records_are_taken_one_by_one(call, kind, capacity):
    reserve(call, kind=kind, capacity=capacity)
    check_against_model(call, kind)


@pytest.mark.parametrize("options", [[], ["--gpu-memory", "2MiB"]], ids=["mirror", "sieve"])
def test_the_card_answers_long_lookups(serve, options):
    call = serve("--fsync", "no", "--threads", 2, *options, binary=FILTERD_STANDIN).connect()
    reserve(call)
    deadline = time.monotonic() + TIMEOUT_S
    while call.fields("FD.INFO", "f")["placement"] != (b"sieve" if options else b"mirror"):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    for n_words, engine in [(100, "keys_cpu"), (10_000, "keys_gpu")]:
        before = int(call.info()[engine])
        call("FD.MEXISTS", "f", *packed([prose(random.Random(1), n_words)]))
        assert int(call.info()[engine]) - before == n_words - SPAN + 1
    check_against_model(call, 2)


def test_a_record_may_end_with_its_slab(call):
    reserve(call, span=1)
    add(call, [b"."])
    for n_keys in (32767, 32768, 32769):
        records = [b"", b"." * n_keys, b"", b" ", b".,", b""]
        expected = [(0, 0), (n_keys, n_keys), (0, 0), (0, 0), (1, 2), (0, 0)]
        assert pairs(call("FD.MEXISTS", "f", *packed(records))) == expected


def test_a_retry_with_receipts_gets_the_same_verdicts(call):
    reserve(call)
    rng, model = random.Random(3), Model()
    records = model.draw(rng, 4500, 12)
    receipts = array("Q", range(len(records))).tobytes()
    expected = model.add(records, 0)
    assert add(call, records, "MAXSEEN", 0, "RECEIPTS", receipts) == expected
    assert add(call, records, "MAXSEEN", 0, "RECEIPTS", receipts)[0] == expected[0]
    others = array("Q", range(10**6, 10**6 + len(records))).tobytes()
    copies = model.add(records, 0)
    assert add(call, records, "MAXSEEN", 0, "RECEIPTS", others) == copies != expected


def test_groups_take_receipts(call):
    call("FD.RESERVE", "g", "BLOOM", "CAPACITY", 1000, "ERROR", 1e-9)
    for receipts, added in [((1, 2), b"\1"), ((1, 2), b"\1"), ((3, 1), b"\2"), ((3, 4), b"\0")]:
        condition = ["MAXSEEN", 0.5, "RECEIPTS", array("Q", receipts).tobytes()]
        keys = ["KEYS", "text", "WIDTH", 1, "abab"]
        assert call("FD.MADD", "g", "GROUPS", offsets([2, 2]), *condition, *keys)[0] == added


def test_a_repeat_stores_no_more_copies(call):
    reserve(call, kind="CUCKOO", capacity=1000)
    records, counts = [prose(random.Random(5), 20)], set()
    for _ in range(3):
        assert add(call, records, "RECEIPTS", "12345678")[0] == [True]
        counts.add(call.fields("FD.INFO", "f")["keys"])
    assert len(counts) == 1


def test_a_transaction_sees_its_own_records(call):
    reserve(call)
    for n_words in (20, 20_000):
        records, n_keys = packed([prose(random.Random(n_words), n_words)]), n_words - SPAN + 1
        call("MULTI")
        for command in ("FD.MEXISTS", "FD.MADD", "FD.MEXISTS"):
            call(command, "f", *records)
        before, (added, _), after = call("EXEC")
        assert (pairs(before), added, pairs(after)) == ([(0, n_keys)], b"\1", [(n_keys, n_keys)])


def test_a_bad_request_applies_nothing(call):
    reserve(call)
    call("BF.RESERVE", "plain", 0.01, 100)
    text = b"one two three four five"
    good = packed([text])
    for error, *args in [
        ("^WRONGKEYS", "f", "KEYS", "words:8", *good),
        ("^WRONGKEYS", "plain", "KEYS", f"words:{SPAN}", *good),
        ("RECORDS need a filter with words:N or kmers:K", "plain", *good),
        ("no such filter", "none", *good),
        ("bad KEYS", "f", "KEYS", "words", *good),
        ("offset", "f", "RECORDS", offsets([100]), text),
        ("offset", "f", "RECORDS", b"", text),
        ("syntax error", "f", "RECORDS", good[1]),
        ("syntax error", "f", "GROUPS", offsets([1]), *good),
        ("syntax error", "f", *good, "MAXSEEN"),
        ("MAXSEEN", "f", *good, "MAXSEEN", 2),
        ("RECEIPTS", "f", *good, "RECEIPTS", "1234567"),
        ("RECEIPTS|syntax", "f", "GROUPS", offsets([1]), "RECEIPTS", "", "DIGESTS", "12345678"),
    ]:
        for command in ("FD.MEXISTS", "FD.MADD"):
            with pytest.raises(ReplyError, match=error):
                call(command, *args)
    with pytest.raises(ReplyError, match="syntax error"):
        call("FD.MDEL", "f", *good)
    assert call.fields("FD.INFO", "f")["keys"] == 0


def test_only_a_record_to_add_has_a_limit(serve):
    limits = ["--max-buffer-memory", "32MiB", "--max-connections", 10]
    call = serve("--engine", "cpu", "--fsync", "no", *limits).connect()
    reserve(call, span=1)
    most = 1 << 22
    with pytest.raises(ReplyError, match=f"^ERR .* may have {most} keys.* record 5000"):
        add(call, [b"a"] * 5000 + [b"." * (most + 1)])
    with pytest.raises(ReplyError, match="^OOM .*--max-buffer-memory"):
        add(call, [b"." * most])
    assert add(call, [b"a" + b" " * most]) == ([True], [(0, 1)])
    assert pairs(call("FD.MEXISTS", "f", *packed([b"a" + b"." * most]))) == [(1, most + 1)]


def test_receipts_for_a_large_record_count_as_buffer_memory(serve):
    call = serve(
        "--engine", "cpu", "--max-buffer-memory", "32MiB", "--max-connections", 10
    ).connect()
    reserve(call, span=1)
    call("FD.MADD", "f", *packed([b"."]))
    with pytest.raises(ReplyError, match="^OOM .*--max-buffer-memory"):
        add(call, [b"." * 2_000_000], "MAXSEEN", 0, "RECEIPTS", "12345678")
    assert add(call, [b"." * 2_000_000], "MAXSEEN", 0)[0] == [False]


def test_a_full_filter_says_how_many_records_it_took(call):
    reserve(call, "NONSCALING", capacity=5000)
    rng = random.Random(4)
    records = [prose(rng, SPAN) for _ in range(6000)]
    with pytest.raises(ReplyError, match=r"^FULL applied \d+ of 6000 records") as refusal:
        add(call, records)
    n_applied = int(re.search(r"\d+", str(refusal.value))[0])
    assert n_applied >= 5000
    expected = [(1, 1)] * n_applied + [(0, 1)] * (6000 - n_applied)
    assert pairs(call("FD.MEXISTS", "f", *packed(records))) == expected
