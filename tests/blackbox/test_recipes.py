"""Runs the code blocks of docs/recipes.md on generated data of the real jobs' shapes."""

import gzip
import hashlib
import json
import os
import random
import re
import shlex
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from cli_support import count, info, lines, sha1s
from harness import BUILD, TIMEOUT_S, bits, run

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
BLOCKS = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE)


def block(words):
    (found,) = [(language, code) for language, code in BLOCKS if words in code]
    return found


@pytest.fixture
def follow(tmp_path):
    """Runs the one block that holds `words`, against `daemon`, and returns its output."""

    def follow_block(words, daemon=None, stdin=b"", edit=lambda code: code, **options):
        _, code = block(words)
        env = {**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}"}
        if daemon:
            code = code.replace("7379", str(daemon.port))
            env["FILTERD_PID"] = str(daemon.process.pid)
        options = {"stdout": subprocess.PIPE, "timeout": TIMEOUT_S, "check": True, **options}
        command = ["bash", "-eo", "pipefail", "-c", edit(code)]
        return subprocess.run(command, input=stdin, cwd=tmp_path, env=env, **options).stdout

    return follow_block


@pytest.fixture
def serve_block(serve, tmp_path):
    return lambda words: serve(*shlex.split(block(words)[1])[2:], "--engine", "cpu", cwd=tmp_path)


HUNTER2 = hashlib.sha1(b"hunter2").hexdigest().encode()
THIS_MONTH, NEXT_MONTH = [*sha1s(0, 20_000), HUNTER2], sha1s(10_000, 20_000)
EVIDENCE = {"system.dll": b"7", "diary.txt": b"not on the list", 'a\\b "c': b"8"}


@pytest.fixture
def hash_lists(tmp_path, follow):
    for name, hashes in (("pwned.txt.gz", THIS_MONTH), ("pwned-next.txt.gz", NEXT_MONTH)):
        rows = (b"%s:%d" % (key.upper(), 1 + i % 997) for i, key in enumerate(sorted(hashes)))
        (tmp_path / name).write_bytes(gzip.compress(lines(rows, b"\r\n"), 1))
    rows = [b'"SHA-1","MD5","FileName","FileSize"']
    for copy in range(7):
        row = b'"%s","%s","setup, ""v%d"".exe",1024'
        rows += [row % (key.upper(), key[:32], copy) for key in sha1s(0, 3000)]
    (tmp_path / "known.csv").write_bytes(lines(rows, b"\r\n"))
    follow("filterd build pwned.txt.gz")


@pytest.mark.usefixtures("hash_lists")
def test_hash_lists(tmp_path, follow, serve_block):
    assert info(tmp_path / "known.flt")["capacity"] == 3000
    (tmp_path / "evidence").mkdir()
    for name, content in EVIDENCE.items():
        (tmp_path / "evidence" / name).write_bytes(content)
    assert follow("sha1sum evidence").split()[1:] == [b"evidence/diary.txt"]

    daemon = serve_block("--load pwned")
    assert follow("hunter2", daemon) == b"1\n"
    assert daemon.connect()("BF.MEXISTS", "pwned", HUNTER2.upper(), HUNTER2.title()) == [1, 1]


@contextmanager
def lookups_during_swap(daemon):
    """Every reply must be the old filter's or the new one's, and never the old after the new."""
    asked = THIS_MONTH[:50] + NEXT_MONTH[:50] + NEXT_MONTH[-50:]
    request = ("FD.MEXISTS", "pwned", "WIDTH", 20, bytes.fromhex(b"".join(asked).decode()))
    old = daemon.connect()(*request)
    swapped = threading.Event()

    def ask():
        client, replies = daemon.connect(), [old]
        deadline = time.monotonic() + TIMEOUT_S
        while not swapped.is_set() and time.monotonic() < deadline:
            replies.append(client(*request))
        return [*replies, client(*request)]

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask) for _ in range(3)]
        try:
            yield
        finally:
            swapped.set()
    new = daemon.connect()(*request)
    assert all(bits(old, 150)[:100]) and all(bits(new, 150)[50:]) and old != new
    for replies in (asker.result() for asker in askers):
        n_old = replies.count(old)
        assert replies == [old] * n_old + [new] * (len(replies) - n_old) and replies[-1] == new


@pytest.mark.usefixtures("hash_lists")
def test_swap_by_sighup(follow, serve_block):
    daemon = serve_block("--load pwned")
    with lookups_during_swap(daemon):
        follow("kill -HUP", daemon)
        daemon.wait_for_log("reloaded 1 of 1")


@pytest.mark.usefixtures("hash_lists")
def test_swap_by_push(tmp_path, follow, daemon):
    follow("filterd push", daemon)
    args = ["--keys", "hex", "--separator", ":", "--capacity", "5M"]  # many chunks
    run("build", "pwned-next.txt.gz", *args, "-o", "pwned.flt", cwd=tmp_path)
    with lookups_during_swap(daemon):
        follow("filterd push", daemon)


def test_crawler_workers_print_each_url_once(follow, serve_block):
    daemon = serve_block("--data-dir crawl")
    assert follow("FD.RESERVE seen", daemon) == b"OK\n"
    urls = [b"https://example.org/wiki/page?id=%d" % i for i in range(30_000)]
    found = [random.Random(worker).choices(urls, k=30_000) for worker in range(4)]

    reading, writing = os.pipe()  # one pipe for all, so that a torn line would show
    with ThreadPoolExecutor(5) as pool, open(reading, "rb") as shared:
        printed = pool.submit(shared.read)
        with open(writing, "wb") as output:
            jobs = [("seen --print-new", daemon, lines(links)) for links in found]
            list(pool.map(lambda job: follow(*job, stdout=output), jobs))
        assert sorted(printed.result().splitlines()) == sorted(set().union(*found))

    daemon.kill()
    again = serve_block("--data-dir crawl")
    assert follow("seen --print-new", again, lines([*found[0], b"new"])) == b"new\n"


def test_a_corpus_loses_its_repeats_and_its_benchmarks(tmp_path, follow):
    chance = random.Random(3)
    one, two, question = (" ".join(map(str, chance.sample(range(999), 60))) for _ in range(3))
    shards = {"a": [one, f"They asked: {question}"], "b": [f"{two}\n{one} again", one]}
    (tmp_path / "shards").mkdir()
    for name, texts in shards.items():
        rows = lines(json.dumps({"text": text}) for text in texts)
        (tmp_path / f"shards/{name}.jsonl.gz").write_bytes(gzip.compress(rows))
    (tmp_path / "benchmark.jsonl").write_text(json.dumps({"question": question}))
    follow("dedup shards")
    follow("dedup unique")
    clean = [gzip.decompress(path.read_bytes()) for path in sorted(tmp_path.glob("clean/*"))]
    assert list(map(json.loads, clean)) == [{"text": one}, {"text": two}]


def test_host_reads_are_removed(tmp_path, follow, serve_block):
    chance = random.Random(4)
    host, guest = (bytes(chance.choices(b"ACGT", k=2000)) for _ in range(2))
    (tmp_path / "genome.fa.gz").write_bytes(gzip.compress(lines([b">1", host[:70], host[70:]])))
    files = {
        "reads_1": [host[:150], guest[:150], guest[150:300]],
        "reads_2": [guest[300:450], guest[450:600], host[600:750]],
        "long-reads": [host, guest],
    }
    records = {}
    for name, reads in files.items():
        records[name] = [lines([b"@%d" % i, r, b"+", b"F" * len(r)]) for i, r in enumerate(reads)]
        (tmp_path / f"{name}.fq.gz").write_bytes(gzip.compress(b"".join(records[name])))
    follow("build genome")
    follow("--mate-output")
    for mate in "12":
        assert (tmp_path / f"clean_{mate}.fq").read_bytes() == records[f"reads_{mate}"][1]
    follow("long-reads", serve_block("--load host"))
    assert gzip.decompress((tmp_path / "clean.fq.gz").read_bytes()) == records["long-reads"][1]


HEADER = b"time,event_id,kind\n"


def write_events(folder, ids):
    rows = [b"12:00,e%d,click\n" % number for number in ids]
    (folder / "events.csv").write_bytes(HEADER + b"".join(rows))
    return rows


def test_events_are_remembered_across_a_restart(tmp_path, follow, serve):
    args = ["--data-dir", tmp_path / "data", "--engine", "cpu"]
    daemon = serve(*args)
    assert follow("FD.RESERVE events", daemon) == b"OK\n"
    rows = write_events(tmp_path, [*range(1000), *range(500)])
    assert follow("event_id", daemon) == HEADER + b"".join(rows[:1000])
    daemon.kill()
    rows = write_events(tmp_path, range(900, 1100))
    assert follow("event_id", serve(*args)) == HEADER + b"".join(rows[100:])


def test_events_are_forgotten_after_the_window_and_not_before(tmp_path, follow, daemon):
    follow("FD.RESERVE events", daemon, edit=lambda code: code.replace("604800", "1"))
    rows = write_events(tmp_path, range(100))
    start = time.monotonic()
    assert follow("event_id", daemon) == HEADER + b"".join(rows)
    while count("--server", daemon.address, "events", stdin=b"e0\ne99\n") == 2:
        assert time.monotonic() < start + TIMEOUT_S
        time.sleep(0.05)
    assert time.monotonic() >= start + 1
    assert follow("event_id", daemon) == HEADER + b"".join(rows)
