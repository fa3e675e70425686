"""Filters in this process: a daemon's answers, the program's files, and worker processes."""

import gc
import multiprocessing
import pickle
import random
import threading

import filterd
import numpy as np
import pyarrow as pa
import pytest
from foreign_filters import Dcso
from harness import TIMEOUT_S, Daemon, run

pytest.importorskip("filterd_native", reason="this build has no Python extension")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

SPELLINGS = {"text": "key {}".format, "hex": "{:032x}".format, "int": int}


def same(ours, theirs):
    return np.array_equal(np.array(ours), np.array(theirs))


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
@pytest.mark.parametrize("key_type", SPELLINGS)
def test_every_call_answers_as_a_daemon_does(client, kind, key_type):
    rng, settings = random.Random(3), {"key_type": key_type, "kind": kind}
    ours, theirs = filterd.create(300, 0.05, **settings), client.reserve("f", 300, 0.05, **settings)
    calls = ["add", "contains", "add_groups", "count_groups"] + ["delete"] * (kind == "cuckoo")
    for step in range(100):
        keys = [SPELLINGS[key_type](rng.randrange(3000)) for _ in range(rng.randrange(1, 80))]
        call, offsets = (
            rng.choice(calls),
            sorted([0, len(keys), *rng.choices(range(len(keys)), k=5)]),
        )
        more = {"add_groups": (offsets, 0.3), "count_groups": (offsets,)}.get(call, ())
        given = rng.choice([keys, pa.array(keys), *[keys[0]] * (not more)])
        assert same(getattr(ours, call)(given, *more), getattr(theirs, call)(given, *more))
        assert [key in ours for key in keys] == theirs.contains(keys).tolist()
        if step == 30:
            ours.clear(), theirs.clear()
    assert ours.info() == theirs.info()


def test_a_static_file_is_read_and_never_written(tmp_path):
    run("build", "--kind", "static", "--error", 1e-9, "-o", tmp_path / "f.flt", stdin=b"a\nb\n")
    ours = filterd.open(tmp_path / "f.flt")
    assert ours.info().kind == "static" and "a" in ours
    for write in (
        lambda: ours.add(["c"]),
        ours.clear,
        lambda: filterd.create(9, 0.1, kind="static"),
    ):
        with pytest.raises(filterd.Error, match="takes no adds"):
            write()
    assert ours.contains(["a", "b", "c"]).tolist() == [True, True, False]


def test_records_answer_as_on_a_daemon(client):
    rng = random.Random(4)
    ours = filterd.create(1e4, 1e-3, key_type="words:3")
    theirs = client.reserve("f", 1e4, 1e-3, key_type="words:3")
    texts = [" ".join(rng.choices("abcdefghé", k=rng.randrange(12))) for _ in range(600)]
    for form in (texts[:300], pa.array(texts, pa.string_view())):
        receipts = range(len(form))
        assert same(ours.add_records(form, 0.5, receipts), theirs.add_records(form, 0.5, receipts))
        assert same(ours.count_records(texts), theirs.count_records(texts))
    assert same(ours.add_records([]), theirs.add_records([]))
    for call in (ours.add, ours.contains, ours.__contains__):
        with pytest.raises(TypeError, match="takes records"):
            call("a b c")
    with pytest.raises(TypeError, match="not records"):
        filterd.create(10, 0.1).count_records([])


def test_bases_answer_as_on_a_daemon_however_the_cores_share_them(client, tmp_path):
    genome = np.frombuffer(b"ACGT", "u1")[
        np.random.default_rng(6).integers(0, 4, 500_000)
    ].tobytes()
    ours = filterd.create(3e5, 1e-3, key_type="kmers:31")
    theirs = client.reserve("f", 3e5, 1e-3, key_type="kmers:31")
    assert same(ours.add_records([genome[:250_000]]), theirs.add_records([genome[:250_000]]))
    reads = [genome[at : at + 150] for at in range(0, len(genome), 499)]
    pieces = [genome[: 2 * 65536 + more] for more in (-1, 0, 1, 29, 30, 31)]
    records = [*reads, genome, b"", *pieces, *reads, genome[200_000:]]
    expected = theirs.count_records(records)
    assert expected.keys.tolist() == [max(len(record) - 30, 0) for record in records]
    assert same(ours.count_records(records), expected)
    ours.save(tmp_path / "f")
    assert filterd.open(tmp_path / "f").info().key_type == "kmers:31"


def test_a_large_call_is_answered_in_order():
    numbers = np.random.default_rng(5).integers(0, 2_000_000, 1_100_000)
    is_first = np.zeros(len(numbers), bool)
    is_first[np.unique(numbers, return_index=True)[1]] = True
    f = filterd.create(1e6, 1e-9)
    views = pa.array(numbers).cast(pa.string()).cast(pa.string_view())
    assert same(f.add(views), is_first)
    assert f.contains(views.cast(pa.string())).all()


def test_a_full_filter_says_how_much_went_in():
    f = filterd.create(50_000, 1e-9, key_type="int", scaling=False)
    with pytest.raises(filterd.WriteError, match="full") as caught:
        f.add(np.arange(100_000))
    assert same(f.contains(np.arange(100_000)), np.arange(100_000) < caught.value.n_applied)
    with pytest.raises(filterd.WriteError, match="applied 0 of 1"):
        f.add(-1)


def test_files_are_the_programs(tmp_path):
    run("build", "--capacity", 100, "--error", 1e-9, "-o", tmp_path / "a", stdin=b"oak\n")
    f, other = filterd.open(tmp_path / "a"), filterd.open(tmp_path / "a")
    f.add("ash"), other.add("elm")
    f.merge(other)
    f.save(tmp_path / "b")
    assert run("query", tmp_path / "b", stdin=b"oak\nfir\nash\nelm\n").stdout == b"oak\nash\nelm\n"
    with pytest.raises(ValueError, match="cannot merge"):
        f.merge(filterd.create(1000, 0.1))
    with pytest.raises(FileNotFoundError):
        filterd.open(tmp_path / "none")
    with pytest.raises(OSError):
        f.save(tmp_path / "none" / "b")
    (tmp_path / "b").write_bytes((tmp_path / "b").read_bytes()[:-1])
    with pytest.raises(filterd.Error):
        filterd.open(tmp_path / "b")


@pytest.mark.parametrize("read_only", [False, True])
def test_an_imported_file_finds_its_keys(tmp_path, read_only):
    (tmp_path / "old").write_bytes(bytes(Dcso([b"oak"], 100, 1e-6)))
    run("import", tmp_path / "old", "-o", tmp_path / "f")
    f = filterd.open(tmp_path / "f", read_only=read_only)
    for keys in (["oak", "fir"], pa.array(["oak", "fir"])):
        assert f.contains(keys).tolist() == [True, False]
    find_oak(f, pickle.loads(pickle.dumps(f)))
    assert read_only or f.add(["oak", "fir"]).tolist() == [False, True]


def test_a_read_only_filter_takes_no_writes_and_is_pickled_as_its_path(tmp_path):
    f = filterd.create(1e5, 1e-6)
    f.add("oak")
    f.save(tmp_path / "f")
    opened = filterd.open(tmp_path / "f", read_only=True)
    for write in (lambda: opened.add("ash"), lambda: opened.merge(f), opened.clear):
        with pytest.raises(filterd.Error, match="read-only"):
            write()
    pickled = pickle.dumps(opened)
    assert len(pickled) < 1000
    assert pickle.loads(pickled).contains(["oak", "ash"]).tolist() == [True, False]
    filterd.create(1e5, 1e-6).save(tmp_path / "f")
    assert "oak" in opened
    with pytest.raises(filterd.Error, match="no longer the file"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    "settings",
    [{"capacity": -1}, {"capacity": 0}, {"capacity": 1.5}, {"error_rate": 1}, {"kind": "xor"}]
    + [
        {"key_type": name}
        for name in ("words", "words:0", "words:65", "words:287", "kmers:33", "float")
    ]
    + [{"window_seconds": 2**62}, {"engine": "tpu"}],
)
def test_a_bad_setting_is_refused(settings):
    with pytest.raises(ValueError):
        filterd.create(**{"capacity": 10, "error_rate": 0.1, **settings})


def test_keys_that_point_outside_their_array_are_refused():
    offsets = pa.py_buffer(np.array([0, 9, 3], np.int32))
    with pytest.raises(ValueError, match="outside its buffers"):
        broken = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"oak")])
        filterd.create(10, 0.1).add(broken)


def in_worker(method, work, *arguments):
    worker = multiprocessing.get_context(method).Process(target=work, args=arguments, daemon=True)
    worker.start()
    worker.join(TIMEOUT_S)
    assert worker.exitcode == 0


def find_oak(*filters):
    assert all("oak" in f and "fir" not in f for f in filters)


def test_spawned_and_forked_workers_get_both_kinds_of_filter(client, tmp_path):
    (tmp_path / "password").write_text("sesame")
    daemon = Daemon(tmp_path, "--engine", "cpu", "--password-file", tmp_path / "password")
    try:
        guarded = filterd.Client(port=daemon.port, password="sesame").reserve("f", 100, 1e-9)
        filters = [filterd.create(100, 1e-9), client.reserve("f", 100, 1e-9), guarded]
        for f in filters:
            f.add("oak")
        filters[0].save(tmp_path / "f")
        unread = filterd.open(tmp_path / "f", read_only=True)
        for method in ("spawn", "fork"):
            in_worker(method, find_oak, unread, *filters)
        find_oak(guarded, *pickle.loads(pickle.dumps(filters[:2])))
        with pytest.raises(TypeError, match="would hold its password"):
            pickle.dumps(guarded)
    finally:
        assert daemon.stop() == 0


def test_a_fork_amid_writes_reads_what_was_accepted_and_may_not_write():
    kept = np.arange(100_000)
    filters = [filterd.create(2e5, 1e-4, key_type="int", kind=kind) for kind in ("bloom", "cuckoo")]
    for f in filters:
        f.add(kept)
    scratch, is_done = filterd.create(1e6, 0.01, key_type="int"), threading.Event()

    def churn():
        while not is_done.is_set():
            filters[0].add(kept + len(kept)), filters[1].add(kept + len(kept))
            filters[1].delete(kept + len(kept))
            scratch.add(kept), scratch.clear()

    def work():
        assert all(f.contains(kept).all() for f in filters) and scratch.info()
        with pytest.raises(filterd.WriteError, match="forked"):
            filters[0].add(-1)
        own = pickle.loads(pickle.dumps(filters[0]))
        assert own.add(-1) and own.contains(kept).all()
        filters.clear()
        gc.collect()

    writer = threading.Thread(target=churn)
    writer.start()
    try:
        for _ in range(5):
            in_worker("fork", work)
    finally:
        is_done.set()
        writer.join()


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_lines_of_hex_digits_are_not_taken_for_binary_keys(end):
    f = filterd.create(10, 1e-6, key_type="hex")
    with pytest.raises(ValueError):
        f.add([b"0123456789abcdef" * 2 + end])
    assert f.info().key_bytes == 0
