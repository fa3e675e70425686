"""`filterd dedup` against a plain sequential model, and through kills, reruns and bad input.

FILTERD_DEDUP_KILLS=200 runs that many kills in each mode."""

import bz2
import gzip
import json
import lzma
import os
import random
import resource
import shutil
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cli_support import build, info, lines, started
from fake_clock import FakeClock
from faults import SmallDisk
from harness import FILTERD, FILTERD_STANDIN, TIMEOUT_S, run

EXACT = ["--error", "1e-10", "--capacity", 5000]  # no false hit, and the filter has to grow
WORDS = [*(f"w{i}" for i in range(300)), "é", "мир", "\U00010400", '"', "\\", "/", "\0", "日"]
SPANS = "bff_duplicate_spans"
BATCH_BYTES = 2 << 20


class Model:
    """bff's rule on an exact set, for texts that have a space between any two words."""

    def __init__(self, unit="paragraph", ngram=13, max_seen=0.8):
        self.unit, self.n, self.max_seen, self.seen = unit, ngram, max_seen, set()
        self.args = ["--unit", unit, "--ngram", ngram, "--max-seen", max_seen]

    def keeps(self, record, adds):
        words = tuple(record.split())
        keys = [words[i : i + self.n] for i in range(len(words) - self.n + 1)]
        keys = keys or [words] * (len(words) >= 5)
        if keys and sum(key in self.seen for key in keys) / len(keys) > self.max_seen:
            return False
        self.seen.update(keys if adds else [])
        return True

    def take(self, documents, annotates=False, adds=True):
        result = []
        for document in documents:
            text = document["text"]
            first, *rest = text.split("\n") if self.unit == "paragraph" else [text]
            kept, spans, end = "", [], 0
            for record in [first, *("\n" + line for line in rest)]:
                start, end = end, end + len(record.encode())
                if self.keeps(record, adds):
                    kept += record
                else:
                    spans.append([start, end])
            if annotates:
                result.append({**document, SPANS: spans})
            elif kept.strip() or not spans:
                result.append({**document, "text": kept})
        return result


def make_shards(seed, n_shards=3, n_documents=60, padding=0):
    """Padding makes several batches at little cost."""
    rng, earlier = random.Random(seed), []

    def paragraph():
        words = rng.choices(WORDS, k=rng.choice([0, 3, 5, 12, 13, 14, 30, 60]))
        if earlier and rng.random() < 0.5:
            copied = rng.choice([earlier[-1], rng.choice(earlier)])
            words = copied + words[: rng.choice([0, 0, 1, 4, 12])]
        earlier.append(words)
        return " ".join(words)

    shards, texts = [], []
    for _ in range(n_shards):
        shards.append([])
        for _ in range(n_documents):
            new = "\n".join(paragraph() for _ in range(rng.randint(1, 5)))
            texts.append(rng.choice(texts) if texts and rng.random() < 0.15 else new)
            shards[-1].append({"id": len(texts), "text": texts[-1], "pad": "x" * padding})
    return shards


def tool(*command):
    return lambda data: subprocess.run(command, input=data, capture_output=True, check=True).stdout


CODECS = {
    ".jsonl": (bytes, bytes),
    ".gz": (lambda data: gzip.compress(data, 1), gzip.decompress),
    ".zst": (tool("zstd", "-1"), tool("zstd", "-d")),
    ".xz": (lambda data: lzma.compress(data, preset=0), lzma.decompress),
    ".bz2": (bz2.compress, bz2.decompress),
    ".lz4": (tool("lz4", "-c"), tool("lz4", "-dc")),
}


def write(path, documents):
    path.parent.mkdir(exist_ok=True)
    text = lines(json.dumps(one, ensure_ascii=i % 2) for i, one in enumerate(documents))
    path.write_bytes(CODECS[path.suffix][0](text))
    return path


def write_all(folder, shards):
    suffixes = [".jsonl", ".gz", ".zst"]
    return [write(folder / f"s{i}{suffixes[i % 3]}", shard) for i, shard in enumerate(shards)]


def read(path):
    return list(map(json.loads, CODECS[path.suffix][1](path.read_bytes()).splitlines()))


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def dedup(*args, **options):
    return run("dedup", *args, **options).stderr.decode()


@pytest.fixture(params=["file", "server"])
def place(request, tmp_path):
    """Gives the options for the filter of a name."""
    if request.param == "file":
        return lambda name="f": ["--filter", tmp_path / f"{name}.flt"]
    address = request.getfixturevalue("daemon").address
    return lambda name="f": ["--server", address, "--name", name]


@pytest.mark.parametrize("seed", range(4))
def test_verdicts_are_those_of_one_pass_in_order(tmp_path, place, seed):
    rng = random.Random(seed)
    model = Model(["paragraph", "document"][seed % 2], [13, 13, 3, 8][seed], rng.choice([0.5, 0.8]))
    *shards, screened = make_shards(seed, 5, padding=40_000 * (seed == 0))
    paths = write_all(tmp_path / "in", [*shards, screened])
    args = ["-o", tmp_path / "out", *place(), *EXACT, *model.args, "--threads", [7, 1, 2, 16][seed]]
    args += ["--annotate"] * (seed >= 2)
    dedup(*paths[:3], *args)
    dedup(paths[3], *args)
    dedup(paths[4], *args, "--read-only")
    for path, shard in zip(paths, [*shards, screened], strict=True):
        expected = model.take(shard, annotates=seed >= 2, adds=shard is not screened)
        assert read(tmp_path / "out" / path.name) == expected


def test_any_number_of_threads_makes_the_same_bytes(tmp_path):
    paths = write_all(tmp_path / "in", make_shards(5, 8, 200, padding=100))
    paths.append(write(tmp_path / "long.gz", make_shards(6, 1, 1000, padding=5000)[0]))
    results = []
    for n_threads in (1, 3, 16):
        out = tmp_path / str(n_threads)
        sloppy = ["--error", 0.05, "--capacity", 50_000]  # so that false hits must repeat too
        dedup(*paths, "-o", out, "--filter", out / "f", *sloppy, "--threads", n_threads)
        results.append(files(out))
    assert results[0] == results[1] == results[2]


@pytest.mark.skipif(b"san_init" in FILTERD.read_bytes(), reason="it needs more address space")
def test_the_threads_that_can_be_started_will_do(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_STACK, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_AS, (7 * 2**29,) * 2)

    (shard,) = make_shards(18, 1, 600)
    args = ["-o", tmp_path / "out", "--threads", 16, "--error", 1e-9, "--capacity", 4_000_000]
    dedup(write(tmp_path / "a.jsonl", shard), *args, preexec_fn=limit)
    assert read(tmp_path / "out/a.jsonl") == Model().take(shard)


def test_two_runs_at_once_keep_one_of_two_copies(tmp_path, place):
    documents = [{"text": f"one of many texts {i}", "pad": "x" * 3000} for i in range(1000)]
    paths = [write(tmp_path / "a.jsonl", documents), write(tmp_path / "b.jsonl", documents[::-1])]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda path: dedup(path, "-o", tmp_path / "out", *place(), *EXACT), paths))
    kept = [one["text"] for path in paths for one in read(tmp_path / "out" / path.name)]
    assert sorted(kept) == sorted(one["text"] for one in documents)


SAID = "this is said more than once"


def test_every_other_byte_stays(tmp_path):
    rows = [
        f'\ufeff{{ "n" : 1.50e0, "m":{{"text":"{SAID}"}} , "text" : "x" }}\r\n',
        "\n  \r\n",
        f'{{"m":{{"text":"\\u00E9\\/[\\u000A{SAID}]\\n\\ud83d[\\n{SAID}]\\n\\\\n"}},"n":NaN}}\n',
        f'[{{"m":{{"text":"\\n\\u0074{SAID[1:]}\\n "}}}}\n]',
        f'{{"m":{{"text":"{SAID}","text":"a\\u0000[\\n{SAID}]"}}}}\n',
        '{"m":null}\n{"m":{"text":null}}\n{"m":{"text":""}}\n',
        f'{{"m.text":"[{SAID}]\\nlast"}}',
    ]
    # What is between brackets is to go.
    parts = "".join(rows).replace("]", "[").split("[")
    (tmp_path / "a.jsonl").write_bytes("".join(parts).encode())
    said = dedup(tmp_path / "a.jsonl", "-o", tmp_path / "new/out", "--field", "m.text")
    assert files(tmp_path / "new/out") == {"a.jsonl": "".join(parts[::2]).encode()}
    assert "removed 5 of 12 paragraphs and 1 of 8 documents" in said and "% full" in said


@pytest.mark.parametrize("suffix", CODECS)
def test_the_output_has_the_compression_of_the_input(tmp_path, suffix):
    paths = [write(tmp_path / (name + suffix), [{"text": SAID}] * 2) for name in "ab"]
    paths.append(write(tmp_path / f"c{suffix}", []))
    dedup(*paths, "-o", tmp_path / "out")
    assert [read(tmp_path / "out" / path.name) for path in paths] == [[{"text": SAID}], [], []]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text":"a', "cut short"),
        (b'{"text":"a"} 1', "more follows"),
        (b'{"text":"\xe9"}', "UTF8"),
        (b'{"body":"a"}', "no field 'text'"),
        (b'{"text":7}', "not a string"),
        (b'{"text":"","%s":[]}' % SPANS.encode(), "already has"),
        (None, "may have 64"),
    ],
)
def test_a_bad_line_stops_the_run_where_it_is(tmp_path, line, cause):
    good = [write(tmp_path / name, [{"text": SAID}]) for name in ("a.jsonl", "c.jsonl")]
    bad = write(tmp_path / "b.jsonl", [{"text": "", "pad": "x" * (BATCH_BYTES // 2)}] * 3)
    with bad.open("ab") as file:
        file.write(b"\n" + (line or b""))
        file.truncate(file.tell() if line else 70 << 20)
    out = tmp_path / "out"
    said = dedup(good[0], bad, good[1], "-o", out, "--filter", out / "f", "--annotate", status=1)
    assert "b.jsonl: line 5: " in said and cause in said
    assert os.listdir(out) == ["a.jsonl"]


def test_a_mended_input_is_finished(tmp_path, place):
    (shard,) = make_shards(7, 1, padding=40_000)
    args = ["-o", tmp_path / "out", *place(), *EXACT]
    assert "line 61" in dedup(write(tmp_path / "a.jsonl", [*shard, {}]), *args, status=1)
    dedup(write(tmp_path / "a.jsonl", shard), *args)
    assert read(tmp_path / "out/a.jsonl") == Model().take(shard)


def test_a_done_input_is_never_emptied(tmp_path, place):
    shard, stranger = make_shards(8, 2, padding=40_000)
    path, out, model = write(tmp_path / "in/a.jsonl", shard), tmp_path / "out", Model()
    args, expected = ["-o", out, *place(), *EXACT], model.take(shard)
    dedup(path, *args)
    dedup(write(tmp_path / "other/a.jsonl", stranger), *args, "-o", tmp_path / "other/out")
    assert read(tmp_path / "other/out/a.jsonl") == model.take(stranger)

    (tmp_path / "link.jsonl").symlink_to(path)
    for again in (path, tmp_path / "link.jsonl", write(tmp_path / "a.jsonl", shard), path):
        dedup(again, *args)
        assert read(out / again.name) == expected
        shutil.rmtree(out)
    for option in (["--unit", "document"], ["--max-seen", 0.5]):
        assert "another --unit or --max-seen" in dedup(path, *args, *option, status=1)
    indented = [{"text": " " + one["text"]} for one in shard]
    for edited in (indented, shard[1:], shard[::-1], shard[:-1], shard + stranger[:1], shard[:9]):
        assert "another version" in dedup(write(path, edited), *args, status=1)
    assert not files(out)


def test_a_copy_of_a_done_input_is_refused(tmp_path, place):
    shard, more = make_shards(15, 2, padding=40_000)
    out, model = tmp_path / "out", Model()
    args, expected = ["-o", out, *place(), *EXACT], model.take(shard)
    a, b, c, d = (write(tmp_path / name, shard) for name in ("a.jsonl", "b.gz", "c.zst", "d.jsonl"))
    remains, nothing = model.take(shard), write(tmp_path / "none.jsonl", [])
    dedup(a, b, nothing, *args)
    assert [read(out / a.name), read(out / b.name)] == [expected, remains]
    shutil.rmtree(out)
    for paths in ([c], [c], [a, d]):
        assert "under another name" in dedup(*paths, *args, status=1)
    assert not files(out)
    longer = write(tmp_path / "longer.jsonl", shard + more)
    dedup(b, a, longer, write(tmp_path / "nor.jsonl", []), *args)
    dedup(c, *args, "--allow-copies")
    results = [read(out / path.name) for path in (a, b, c, longer)]
    assert results == [expected, remains, remains, model.take(shard + more)]


def test_a_worker_that_began_in_time_may_finish_its_copy(tmp_path, daemon):
    (shard,), model = make_shards(16, 1), Model()
    args = ["-o", tmp_path / "out", "--server", daemon.address, "--name", "f", *EXACT]
    a, b = (write(tmp_path / name, shard) for name in ("a.jsonl", "b.jsonl"))
    dedup(write(tmp_path / "first.jsonl", [{}]), b, *args, status=1)
    for path in (a, b):
        dedup(path, *args)
        assert read(tmp_path / "out" / path.name) == model.take(shard)


@pytest.mark.parametrize("padding", [0, 40_000])
def test_an_input_with_new_texts_in_front_is_not_thinned(tmp_path, place, padding):
    new, old = make_shards(17, 2, padding=padding)
    old, model = [{"text": f"{SAID} {i}"} for i in range(4)] + old[:6], Model()
    path, args = tmp_path / "a.jsonl", [*place(), *EXACT, "-o"]
    dedup(write(path, old), *args, tmp_path / "old")
    write(path, new + old)
    for _ in range(2):
        assert "another version" in dedup(path, *args, tmp_path / "new", status=1)
    dedup(path, *args, tmp_path / "new", "--allow-copies")
    model.take(old)
    assert read(tmp_path / "new/a.jsonl") == model.take(new + old)


def test_no_file_is_lost(tmp_path):
    one, other = (write(tmp_path / name / "a.jsonl", [{"text": SAID}] * 2) for name in "xy")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(one, "a.jsonl")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(one.read_bytes())[:-4])
    (tmp_path / "link").symlink_to(one)
    before = one.read_bytes()
    for args, cause in [
        ([one, other, "-o", "out"], "the same name"),
        ([one, "link", "-o", "out"], "link to it"),
        ([one, "-o", "x/."], "take its place"),
        ([one, "-o", "y"], "is not what this job makes"),
        ([one, "-o", "out", "--filter", other], "a.jsonl"),
        (["a.tar", "-o", "out"], "an archive"),
        (["cut.gz", "-o", "out"], "cut short"),
        (["x", "-o", "out"], "not a regular file"),
    ]:
        assert cause in dedup(*args, cwd=tmp_path, status=1)
    assert one.read_bytes() == other.read_bytes() == before and not files(tmp_path / "out")


def test_a_filter_that_does_not_fit_is_refused(tmp_path, daemon):
    args = [write(tmp_path / "a.jsonl", make_shards(9, 1)[0]), "-o", tmp_path / "out"]
    small = build(tmp_path / "small.flt", [SAID], "--keys", "words:5", "--capacity", 500)
    assert "holds text keys" in dedup(*args, "-f", build(tmp_path / "t.flt", ["a"]), status=1)
    assert "holds words:5" in dedup(*args, "-f", small, "--ngram", 13, status=1)
    assert "is full" in dedup(*args, "-f", small, status=1)
    reserve = ["BLOOM", "CAPACITY", 500, "ERROR", 0.001, "KEYS", "words:13"]
    for name, words, cause in [("n", ["NONSCALING"], "is full"), ("w", ["WINDOW", 60], "window")]:
        daemon.connect()("FD.RESERVE", name, *reserve, *words)
        assert cause in dedup(*args, "--server", daemon.address, "--name", name, status=1)
    huge = write(tmp_path / "b.jsonl", [{"text": SAID}, {"text": "!" * 4_200_000}])
    assert "line 2: a server" in dedup(huge, *args[1:], "-s", daemon.address, "--name=h", status=1)
    assert not files(tmp_path / "out")


def test_screening_on_the_card(tmp_path):
    forbidden, shard = make_shards(10, 2, 300)
    dedup(write(tmp_path / "b.jsonl", forbidden), "-o", tmp_path / "o", "-f", tmp_path / "f")
    args = [write(tmp_path / "a.jsonl", shard), "-f", tmp_path / "f", "--read-only", "--engine"]
    dedup(*args, "cpu", "-o", tmp_path / "cpu")
    dedup(*args, "gpu", "-o", tmp_path / "gpu", binary=FILTERD_STANDIN)
    assert read(tmp_path / "gpu/a.jsonl") == read(tmp_path / "cpu/a.jsonl") != shard


def test_a_full_disk_is_an_error(tmp_path):
    disk = SmallDisk(tmp_path)
    disk.root.mkdir()
    disk.resize(8192)
    path = write(tmp_path / "a.jsonl", make_shards(11, 1, padding=1000)[0])
    assert "No space" in dedup(path, "-o", disk.root, env=disk.environment(), status=1)
    assert not os.listdir(disk.root)


def test_a_long_job_goes_on_from_its_checkpoint(tmp_path):
    shards, disk, clock = make_shards(12, 5), SmallDisk(tmp_path), FakeClock(tmp_path)
    paths = write_all(tmp_path / "in", [*shards[:4], [{}]])
    args = [*paths, "-o", disk.root, "--filter", tmp_path / "f.flt", *EXACT, "--threads", 1]
    disk.root.mkdir()
    disk.stall_file.touch()
    with started("dedup", *args, env=disk.environment("fake_clock", clock=clock.path)) as process:
        assert b"stalled" in process.stderr.readline()
        clock.skip(60)
        disk.stall_file.unlink()
        assert process.wait(TIMEOUT_S) == 1
    assert info(tmp_path / "f.flt")["keys"] > 0
    write(paths[4], shards[4])
    assert "already done" in dedup(*args) or not os.listxattr(disk.root / paths[0].name)
    model = Model()
    assert [read(disk.root / path.name) for path in paths] == list(map(model.take, shards))


def test_a_killed_job_is_finished_by_the_same_command(tmp_path, place):
    rng, clock = random.Random(13), FakeClock(tmp_path)
    paths = write_all(tmp_path / "in", make_shards(13, 4, 100, padding=25_000))
    start = time.monotonic()
    dedup(*paths, "-o", tmp_path / "whole", *place("whole"), "--capacity", 10_000)
    whole_s, whole = time.monotonic() - start, files(tmp_path / "whole")
    n_kills, n_jobs, out = int(os.environ.get("FILTERD_DEDUP_KILLS", "3")), 0, tmp_path / "out"
    while n_kills > 0:
        n_jobs += 1
        args = [*paths, "-o", out, *place(str(n_jobs)), "--capacity", 10_000]
        with started("dedup", *args, env=clock.env()) as process:
            time.sleep(wait_s := rng.uniform(0, whole_s / 2))
            clock.skip(60)  # for a checkpoint
            time.sleep(wait_s)
            n_kills -= process.poll() is None
        assert files(out).items() <= whole.items()
        if rng.random() < 0.3:
            shutil.rmtree(out, ignore_errors=True)
        dedup(*args)
        assert files(out) == whole
        shutil.rmtree(out)


def test_a_job_outlives_its_server(tmp_path, serve):
    disk, shards = SmallDisk(tmp_path), make_shards(14, 4)
    paths, state = write_all(tmp_path / "in", shards), ["--data-dir", tmp_path / "state"]
    args = [*paths, "-o", disk.root, "--name", "f", *EXACT, "--threads", 1, "--server"]
    disk.root.mkdir()
    disk.stall_file.touch()
    daemon = serve(*state)
    with started("dedup", *args, daemon.address, env=disk.environment()) as process:
        assert any(b"stalled" in line for line in process.stderr)
        daemon.kill()
        disk.stall_file.unlink()
        assert process.wait(TIMEOUT_S) == 1
    dedup(*args, serve(*state).address)
    assert [read(disk.root / path.name) for path in paths] == list(map(Model().take, shards))


@pytest.mark.parametrize("mode", ["file", "read-only", "server"])
def test_a_filter_past_its_rate_removes_nothing(tmp_path, daemon, mode):
    parts, merged = [tmp_path / f"{part}.flt" for part in range(3)], tmp_path / "all.flt"
    for number, part in enumerate(parts):
        texts = b"".join(b"one two three %d %d\n" % (number, i) for i in range(1000))
        run("build", "--keys", "words:13", "--capacity", 1000, "-o", part, stdin=texts)
    run("merge", *parts, "-o", merged)
    where = ["--filter", merged, *["--read-only"] * (mode == "read-only")]
    if mode == "server":
        where = ["--server", f"127.0.0.1:{daemon.port}", "--name", "all"]
        run("push", *where[:2], "all", merged)
    (tmp_path / "a.jsonl").write_text('{"text":"a text that is quite new"}\n')
    command = [FILTERD, "dedup", tmp_path / "a.jsonl", "-o", tmp_path / "out", *where]
    done = subprocess.run(command, capture_output=True, timeout=TIMEOUT_S, check=False)
    assert done.returncode == 1
    assert b"new text passes for seen" in done.stderr
    assert not (tmp_path / "out" / "a.jsonl").exists()
