"""FASTA and FASTQ through build, add and query, against exact sets of k-mers."""

import gzip
import os
import random
from concurrent.futures import ThreadPoolExecutor
from math import comb

import pytest
from cli_support import count, feed, info, read_line, reserve, started
from harness import FILTERD_STANDIN, run

K = 21
BASES = bytes(b"ACGT"[i % 4] for i in range(256))
COMPLEMENT = bytes.maketrans(b"ACGT", b"TGCA")


def dna(chance, size):
    return chance.randbytes(size).translate(BASES)


def other_strand(bases):
    return bases.translate(COMPLEMENT)[::-1]


def kmers(bases):
    windows = (bases[i : i + K].upper() for i in range(len(bases) - K + 1))
    return [min(window, other_strand(window)) for window in windows if b"N" not in window]


def fasta(bases, name=b"chr", width=60):
    rows = [b">" + name, *(bases[i : i + width] for i in range(0, len(bases), width))]
    return b"\n".join(rows) + b"\n"


def fastq(reads, suffix=b""):
    record = b"@r%d%s note\n%s\n+\n%s\n"
    return [record % (i, suffix, bases, b"@" * len(bases)) for i, bases in enumerate(reads)]


def build(path, text, *args):
    return run("build", "-o", path, "--keys", f"kmers:{K}", *args, stdin=text).stderr.decode()


GENOME = dna(random.Random(1), 5000) + b"A" * 100 + b"CA" * 50 + b"TTAGGG" * 20
KNOWN = set(kmers(GENOME))


def draw_reads(seed, n_reads):
    """Reads that hold none, some or all of their bases from the genome."""
    chance = random.Random(seed)
    for _ in range(n_reads):
        start = chance.randrange(len(GENOME) - chance.choice([0, 4800]))
        bases = GENOME[::-1][start : start + chance.choice([0, K, K + 2, K + 4, 60, 150])][::-1]
        bases = chance.choice([bases, other_strand(bases), bases.lower()])
        yield bases + chance.choice([b"", b"N"]) + dna(chance, chance.choice([0, 0, 9, 100]))


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    path = tmp_path_factory.mktemp("reads") / "exact.flt"
    assert f" {len(KNOWN)} distinct" in build(path, fasta(GENOME), "--error", 1e-12)
    return path


def query(*args, stdin=b"", **options):
    done = run("query", *args, stdin=stdin, status=None, **options)
    assert done.returncode == (not done.stdout), done.stderr
    return done.stdout


@pytest.mark.parametrize(("min_hits", "min_share"), [(1, 0), (4, 0), (1, 0.5), (0, 1)])
def test_pairs_are_selected_by_their_hits_together(tmp_path, exact, min_hits, min_share):
    sides = [list(draw_reads(seed, 200)) for seed in (min_hits, 100)]
    records = [fastq(sides[0], b"/1"), fastq(sides[1], b"/2")]
    (tmp_path / "mates").write_bytes(gzip.compress(b"".join(records[1])))
    verdicts = []
    for one, other in zip(*sides, strict=True):
        keys = kmers(one) + kmers(other)
        hits = sum(key in KNOWN for key in keys)
        verdicts.append(hits >= min_hits and hits >= min_share * len(keys))
    args = ["--min-hits", min_hits, "--min-share", min_share, "--mate", tmp_path / "mates"]
    for wanted, flags in ((True, []), (False, ["-v"])):
        output = ["--mate-output", tmp_path / "out", *flags]
        printed = query("--filter", exact, *args, *output, stdin=b"".join(records[0]))
        for side, text in zip(records, (printed, (tmp_path / "out").read_bytes()), strict=True):
            assert text == b"".join(r for r, v in zip(side, verdicts, strict=True) if v == wanted)
    assert 0 < count(exact, *args, stdin=b"".join(records[0])) == sum(verdicts) < len(verdicts)


def least_hits(n_keys, rate):
    tail = 1.0
    for hits in range(n_keys + 1):
        tail -= comb(n_keys, hits) * rate**hits * (1 - rate) ** (n_keys - hits)
        if tail <= 1.000001e-6:
            return hits + 1


def test_the_default_counts_distinct_hits_against_chance(tmp_path, serve):
    """The filter is nearly empty, so it has no false hits, and the rule goes by its stated rate."""
    path = tmp_path / "roomy.flt"
    build(path, fasta(GENOME), "--capacity", "2M")
    reads = list(draw_reads(7, 600))
    reads += [b"A" * 40_000 + GENOME[:size] for size in (K + 10, 200)]
    expected = b""
    for record, keys in zip(fastq(reads), map(kmers, reads), strict=True):
        is_whole = bool(keys) and KNOWN.issuperset(keys)
        is_proven = len(KNOWN.intersection(keys)) >= least_hits(len(keys), 1e-3)
        expected += record * (is_whole or is_proven)
    text = b"".join(fastq(reads))
    assert query(path, stdin=text) == expected
    assert query(path, "--engine", "gpu", stdin=text, binary=FILTERD_STANDIN) == expected
    daemon = serve("--load", f"host={path}", "--engine", "cpu")
    assert query("--server", daemon.address, "host", stdin=text) == expected


def test_a_read_whose_kmers_are_all_stored_is_never_absent(tmp_path):
    path, mates = tmp_path / "host.flt", tmp_path / "mates"
    build(path, fasta(GENOME), "--capacity", "2M")
    reads = [GENOME[:K], b"A" * 150, b"TG" * 75, b"N" * 60 + GENOME[9 : 9 + K] + b"NACGT"]
    text = b"".join(fastq(reads))
    assert query(path, "-v", stdin=text) == b""
    mates.write_bytes(b"".join(fastq([b"ACGT", *reads[1:]])))
    assert count(path, "--mate", mates, stdin=text) == len(reads)
    mates.write_bytes(b"".join(fastq([dna(random.Random(4), 150)] * len(reads))))
    assert count(path, "--mate", mates, stdin=text) == 0


def test_a_table_of_sequences_keeps_its_header(exact):
    table = b"id,bases\n1,%s\n" % GENOME[:50]
    assert query(exact, "--column", "bases", stdin=table + b"2,%s\n" % (b"G" * 50)) == table


def test_a_large_job_says_nothing_of_a_missing_card(tmp_path, exact):
    with open(tmp_path / "sparse", "wb") as file:
        file.write(b"no read\n")
        file.truncate(1 << 40)
    said = run("query", exact, tmp_path / "sparse", status=2).stderr.decode()
    assert said.count("\n") == 1 and "error" in said


def test_a_repeated_false_positive_selects_no_read(tmp_path):
    chance = random.Random(2)
    build(tmp_path / "loose.flt", fasta(dna(chance, 20_000)), "--error", 0.1)
    reads = [(dna(chance, chance.randint(1, 6)) * 140)[:140] + dna(chance, 10) for _ in range(2000)]
    reads += [dna(chance, size) for size in (30, 150, 5000) for _ in range(100)]
    text = b"".join(fastq(reads))
    assert count(tmp_path / "loose.flt", "--min-hits", 20, stdin=text) > 200
    assert count(tmp_path / "loose.flt", stdin=text) == 0


def test_a_chromosome_keeps_every_kmer(tmp_path, serve):
    bases = dna(random.Random(3), 2_200_000) * 2
    n_keys, n_distinct = len(bases) - K + 1, len(bases) // 2
    path, source = tmp_path / "long.flt", tmp_path / "long.fa"
    source.write_bytes(fasta(bases, width=len(bases)))
    assert f" {n_keys} keys, at most " in build(path, b"", source)
    assert n_distinct - 10 <= info(path)["capacity"] < 1.02 * n_distinct
    daemon = serve("--load", f"host={path}", "--engine", "cpu", "--max-request-size", "5MiB")
    remote = ["--server", daemon.address, "host"]
    wrapped = fasta(bases + bases[: K - 1])
    assert query(*remote, "--min-hits", len(bases), stdin=wrapped) == wrapped
    assert count(path, source, "--min-hits", n_keys + 1) == 0


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_adds_go_to_a_file_or_a_server(tmp_path, daemon, kind):
    path = tmp_path / "added.flt"
    build(path, fasta(GENOME[:3000]), "--kind", kind, "--capacity", 10_000)
    remote = reserve(daemon, "host", "KEYS", f"kmers:{K}", kind=kind)
    run("add", "--filter", path, stdin=fasta(GENOME[3000 - K + 1 :]))
    said = run("add", *remote, stdin=fasta(GENOME) + fasta(b"ACGT")).stderr
    assert b"1 of 2 records had under 21 bases" in said
    for place in ([path], remote):
        assert count(*place, "--min-share", 1, "--format", "lines", stdin=GENOME) == 1


def test_a_read_is_printed_as_it_arrives(exact):
    with started("query", exact) as process:
        for record in fastq([GENOME[:50], GENOME[50:100]]):
            feed(process, record)
            assert b"".join(read_line(process) for _ in range(4)) == record


def test_pipes_that_are_read_by_turns_do_not_stall(tmp_path, exact):
    (tmp_path / "in").write_bytes(b"".join(fastq([GENOME[:150]] * 1000)))
    os.mkfifo(tmp_path / "out")
    args = [tmp_path / "in", "--mate", tmp_path / "in", "--mate-output", tmp_path / "out"]

    def read_by_turns(printed):
        with open(printed, "rb", closefd=False) as first, open(tmp_path / "out", "rb") as second:
            return sum(one == other for one, other in zip(second, first, strict=True))

    with ThreadPoolExecutor() as pool, started("query", exact, *args) as process:
        assert pool.submit(read_by_turns, process.stdout.fileno()).result(30) == 4000


THREE = fastq([GENOME[:50]] * 3)


@pytest.mark.parametrize(
    ("mates", "words"),
    [
        (THREE[0] + THREE[1], "record 3 of (standard input) has no mate"),
        (THREE[0] + THREE[1] + THREE[0], "record 3 of mates has another name"),
        (b"".join(THREE)[:-9], "mates: line 9: record 3: it is cut short"),
        (b"".join(THREE)[:-1] + b"@\n", "record 3: it has 50 bases, but not as many"),
        (THREE[0] + THREE[1] + b">r2\nACGT\n", "record 3: '>r2' does not start with @"),
    ],
    ids=["fewer", "name", "cut", "qualities", "mixed"],
)
def test_a_fault_leaves_the_outputs_in_step(tmp_path, exact, mates, words):
    (tmp_path / "mates").write_bytes(mates)
    args = ["query", exact, "--mate", "mates", "--mate-output", "out"]
    done = run(*args, stdin=b"".join(THREE), status=2, cwd=tmp_path)
    assert words in done.stderr.decode()
    assert done.stdout == (tmp_path / "out").read_bytes() == THREE[0] + THREE[1]


def test_mistakes_are_refused_and_destroy_nothing(tmp_path, exact):
    text = b"".join(THREE)
    for name in ("one", "two"):
        (tmp_path / name).write_bytes(text)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(text)[:-4])
    (tmp_path / "list").write_bytes(GENOME[:K])
    pair = ["one", "--mate", "two", "--mate-output"]
    for args, words in [
        ([*pair, "one"], "both an input and the output"),
        ([*pair, "two"], "both an input and the output"),
        ([*pair, exact], "a file of its own"),
        ([*pair, "/dev/stdout"], "a file of its own"),
        ([*pair, "out.fq.gz"], ">(gzip"),
        ([*pair, "out.fq.xz"], ">(gzip"),
        ([*pair, "/dev/full"], "cannot write to /dev/full"),
        (pair[:3], "either --mate-output or --count"),
        (["cut.gz"], "cut short"),
        (["list"], "give --format lines"),
    ]:
        assert words in run("query", exact, *args, status=2, cwd=tmp_path).stderr.decode()
    assert count(exact, tmp_path / "one", "--mate", tmp_path / "two") == 3
    said = run("build", "one", "--format", "fasta", "-o", "out", status=1, cwd=tmp_path).stderr
    assert b"--keys kmers:K" in said
