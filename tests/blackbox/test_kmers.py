"""The key type kmers:K in the daemon, and in stored filters."""

import random
from array import array
from pathlib import Path

import pytest
from harness import ReplyError
from test_records import add, packed, pairs

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v2"
AS_BASES = bytes(b"ACGT"[byte % 4] for byte in range(256))
COMPLEMENTS = bytes.maketrans(b"ACGT", b"TGCA")
MOST_KEYS = 1 << 22


@pytest.fixture
def call(serve):
    limits = ["--max-buffer-memory", "32MiB", "--max-connections", 10]
    return serve("--engine", "cpu", "--fsync", "no", *limits).connect()


def reserve(call, span, *options, kind="BLOOM", capacity=1000, rate=1e-8):
    words = ["CAPACITY", capacity, "ERROR", rate, "KEYS", f"kmers:{span}", *options]
    assert call("FD.RESERVE", "f", kind, *words) == b"OK"


def count(call, records, name="f"):
    return pairs(call("FD.MEXISTS", name, *packed(records)))


def bases(rng, size):
    return rng.randbytes(size).translate(AS_BASES)


def other_strand(record):
    return record.translate(COMPLEMENTS)[::-1]


def kmers(record, span):
    record = record.upper().replace(b"U", b"T")
    windows = (record[at : at + span] for at in range(len(record) - span + 1))
    return [min(each, other_strand(each)) for each in windows if not each.strip(b"ACGT")]


@pytest.mark.parametrize(
    ("span", "kind", "options"),
    [(5, "BLOOM", []), (21, "CUCKOO", []), (31, "BLOOM", ["WINDOW", 3600]), (32, "BLOOM", [])],
)
def test_reads_are_judged_as_by_an_exact_set(call, span, kind, options):
    reserve(call, span, *options, kind=kind)
    rng, seen = random.Random(span), set()
    genome = bases(rng, 3000) + b"A" * 300 + b"NNRY\n" + bases(rng, 1000) + b"CA" * 100

    def draw():
        read = genome[rng.randrange(len(genome)) :][: rng.choice([0, span - 1, span, 150, 400])]
        read = rng.choice([read, other_strand(read)])
        return rng.choice([read, read.lower(), read.replace(b"T", b"U")])

    def counted(read):
        keys = kmers(read, span)
        return sum(key in seen for key in keys), len(keys)

    for share in (0, 0.5, 1):
        reads, added, counts = [draw() for _ in range(25)], [], []
        for read in reads:
            counts.append(counted(read))
            added.append(counts[-1][0] <= share * counts[-1][1])
            seen.update(kmers(read, span) * added[-1])
        assert add(call, reads, "MAXSEEN", share) == (added, counts)
        reads = [*(draw() for _ in range(50)), genome]
        assert count(call, reads) == list(map(counted, reads))
    if kind == "BLOOM":
        assert call.fields("FD.INFO", "f")["keys"] == len(seen)


def test_a_chromosome_goes_in_without_a_condition_and_in_little_memory(call):
    reserve(call, 31, "NONSCALING", capacity=400_000, rate=1e-3)
    rng = random.Random(1)
    arms, gap = [bases(rng, 150_030) for _ in range(4)], b"N" * MOST_KEYS
    records = [arms[0][:40], arms[1] + gap + arms[1], gap + b"N", arms[1][:40]]
    added, counts = add(call, records)
    assert (added, counts[0], counts[2:]) == ([True] * 4, (0, 10), [(0, 0), (10, 10)])
    assert 150_000 <= counts[1][0] < 150_200 and counts[1][1] == 300_000
    assert count(call, [other_strand(arms[1])]) == [(150_000, 150_000)]

    repeats = b"ACG" * (MOST_KEYS // 3 + 20)
    with pytest.raises(ReplyError, match=f"under 1 may have {MOST_KEYS} keys, and record 1"):
        add(call, [arms[2], repeats], "MAXSEEN", 0.9)
    assert add(call, [repeats])[1] == [(len(repeats) - 33, len(repeats) - 30)]
    with pytest.raises(ReplyError, match="^FULL applied 1 of 2 records"):
        add(call, [arms[2][:40], arms[2] + gap + arms[3]])


def test_one_kmer_is_a_record_and_never_a_key(call):
    reserve(call, 4)
    for command in ("BF.ADD", "BF.EXISTS", "BF.MEXISTS"):
        with pytest.raises(ReplyError, match="kmers:4 .* RECORDS"):
            call(command, "f", "AACG")
    for command in ("FD.MADD", "FD.MEXISTS"):
        with pytest.raises(ReplyError, match="RECORDS"):
            call(command, "f", "WIDTH", 8, array("Q", [0]).tobytes())
        for other in ("kmers:5", "words:4"):
            with pytest.raises(ReplyError, match="^WRONGKEYS"):
                call(command, "f", "KEYS", other, *packed([b"AACG"]))
    add(call, [b"AACG"])
    assert count(call, [b"cguu", b"AACC"]) == [(1, 1), (0, 1)]


def test_a_stored_filter_has_the_keys_that_its_bases_give_today(serve):
    call = serve("--engine", "cpu", "--load", f"f={FIXTURES / 'kmers-31.filter'}").connect()
    records = (FIXTURES / "kmers.txt").read_bytes().splitlines()
    keys = [kmers(record, 31) for record in records]
    assert count(call, records) == [(len(each), len(each)) for each in keys]
    fields = call.fields("FD.INFO", "f")
    assert (fields["key_type"], fields["keys"]) == (b"kmers:31", len(set().union(*keys)))
