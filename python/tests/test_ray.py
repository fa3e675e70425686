"""Shards on a local Ray cluster of three nodes."""

import itertools
import os
import random
import shutil
import signal
import tempfile
import time
from pathlib import Path

import filterd
import numpy as np
import pyarrow as pa
import pytest
import redis
from harness import FILTERD, TIMEOUT_S

# Ray reads these when it is imported. The second keeps it on loopback, with no route look-up.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
pytest.importorskip("ray", reason="scripts/test --ray installs Ray")

import filterd.ray  # noqa: E402
import ray.cluster_utils  # noqa: E402
import xxhash  # noqa: E402
from filterd._inputs import read  # noqa: E402
from filterd._key_types import pack  # noqa: E402
from filterd.ray import _cluster, _data, _routing  # noqa: E402

NODE = {
    "node_ip_address": "127.0.0.1",
    "num_gpus": 1,
    "no_monitor": True,
    "include_log_monitor": False,
}
SETTINGS = {"binary": FILTERD, "options": ["--engine", "cpu", "--threads", "1"]}


@pytest.fixture(scope="module")
def nodes():
    # pytest's folders have paths too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Even with the dashboard and usage statistics off, this process would ask the cloud
        # metadata addresses and report to Ray's makers.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.setenv("PYTHONPATH", str(Path(filterd.__file__).parents[1]))
        nodes = ray.cluster_utils.Cluster()
        try:
            for _ in range(3):
                nodes.add_node(wait=False, **NODE)
            nodes.wait_for_nodes()
            ray.init(nodes.address, _node_ip_address="127.0.0.1", log_to_driver=False)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(scope="module")
def data_dir(nodes, tmp_path_factory):
    return tmp_path_factory.mktemp("shards")


@pytest.fixture(scope="module")
def cluster(data_dir):
    cluster = filterd.ray.start("main", 3, data_dir, **SETTINGS)
    yield cluster
    cluster.stop()


def in_actors(work):
    actors = [ray.get_actor(f"main/{index}", "filterd") for index in range(3)]
    return ray.get([actor.__ray_call__.remote(work) for actor in actors])


def node_ids():
    return in_actors(lambda _: ray.get_runtime_context().get_node_id())


def eventually(call):
    """The result of `call`, once the shards that it needs are back."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return call()
        except filterd.ShardError:
            assert time.monotonic() < deadline
            time.sleep(0.05)


def await_error(call, message):
    """`call` must fail all along, and in the end with this message."""

    def check():
        with pytest.raises(filterd.ShardError) as caught:
            call()
        if message not in str(caught.value):
            raise caught.value

    eventually(check)


def test_digests_are_xxh3():
    rng = random.Random(1)
    for keys in (
        [rng.randbytes(n) for n in range(300)],
        np.frombuffer(rng.randbytes(160_008), "V8"),
    ):
        expected = [xxhash.xxh3_64_intdigest(bytes(key)) for key in keys]
        assert _routing.digest(read(keys).parts).tolist() == expected


def test_a_key_has_one_digest_in_any_form():
    for words in (["", ""], ["8 bytes.", "eight!!!"], [f"key {n}" for n in range(20_000)]):
        expected = [xxhash.xxh3_64_intdigest(word.encode()) for word in words]
        sliced = pa.array(["before", *words, "after"])[1:-1]
        forms = [words, np.array(words), sliced, pa.chunked_array([sliced[:1], sliced[1:]])]
        for form in [*forms, np.array(words, "S"), sliced.cast(pa.large_binary())]:
            assert _routing.digest(pack(read(form), "text", 0)).tolist() == expected
    rows = np.arange(60, dtype=np.uint8).reshape(3, 20)
    assert np.array_equal(*(_routing.digest(read(k).parts) for k in (rows, list(map(bytes, rows)))))


def test_routing_never_changes():
    assert _routing.shard_of(np.arange(6, dtype=np.uint64), 1000).tolist() == [
        540,
        710,
        355,
        483,
        748,
        552,
    ]


def test_each_shard_has_a_node_a_gpu_and_a_password(cluster):
    assert len(set(node_ids())) == 3
    for status in cluster.status():
        assert (
            b"\0CUDA_VISIBLE_DEVICES=0\0"
            in b"\0" + Path(f"/proc/{status.pid}/environ").read_bytes()
        )
        with pytest.raises(redis.AuthenticationError):
            filterd.Client(status.endpoint.host, status.endpoint.port).filter("f")


def test_a_shard_is_not_as_nice_or_as_easily_killed_as_a_worker(cluster):
    def standing(pid):
        score = int(Path(f"/proc/{pid}/oom_score_adj").read_text())
        return os.getpriority(os.PRIO_PROCESS, pid), score

    own = standing(os.getpid())
    worker = standing(ray.get(ray.remote(lambda: os.getpid()).remote()))
    assert worker == (min(own[0] + 15, 19), 1000)
    pids = [status.pid for status in cluster.status()] + in_actors(lambda _: os.getpid())
    assert set(map(standing, pids)) == {own}


def test_shards_ask_for_memory_and_keep_within_it(cluster, data_dir):
    def memory_of(name, shards):
        """Each shard's node, the bytes that it has of Ray, and its --max-memory."""
        for index, status in enumerate(shards.status()):
            node_id, resources = ray.get(
                ray.get_actor(f"{name}/{index}", "filterd").__ray_call__.remote(
                    lambda _: (
                        (c := ray.get_runtime_context()).get_node_id(),
                        c.get_assigned_resources(),
                    )
                )
            )
            words = Path(f"/proc/{status.pid}/cmdline").read_text().split("\0")
            limit = int(words[words.index("--max-memory") + 1]) if "--max-memory" in words else None
            yield node_id, resources["memory"], limit

    totals = {node["NodeID"]: node["Resources"].get("memory") for node in ray.nodes()}
    for node_id, asked, limit in memory_of("main", cluster):
        assert asked == totals[node_id] // 2 and limit is None

    def start(name, n_shards, **settings):
        return filterd.ray.start(name, n_shards, data_dir, gpus_per_shard=0, **settings, **SETTINGS)

    crowded = start("crowded", 4)
    shards = list(memory_of("crowded", crowded))
    crowded.stop()
    assert shards[0] == shards[3] and shards[0][2] == totals[shards[0][0]] // 2

    with pytest.raises(filterd.ShardError, match="no node has room for shard 0"):
        start("sized", 1, memory_per_shard=1 << 60)
    sized = start("sized", 1, memory_per_shard=100 << 20)
    assert next(memory_of("sized", sized))[1:] == (100 << 20, 80 << 20)
    with pytest.raises(redis.ResponseError, match="max-memory"):
        sized.reserve("f", 5e7, 1e-4)
    sized.stop()


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_the_rate_holds_over_the_shards(cluster, kind):
    n_keys, n_probes, rate = 600_000, 3_000_000, 1e-3
    target = cluster.reserve(kind, n_keys, rate, key_type="int", kind=kind, scaling=False)
    target.add(np.arange(n_keys))
    present = target.contains(np.arange(n_keys + n_probes))
    assert present[:n_keys].all()
    assert 0 < present[n_keys:].sum() < rate * n_probes + 4 * (rate * n_probes) ** 0.5
    assert all(abs(part.keys / n_keys - 1 / 3) < 0.005 for part in target.shard_info())
    cluster.drop(kind)


@pytest.mark.parametrize("key_type", ["text", "hex", "int"])
def test_shards_answer_as_one_daemon_does(cluster, client, key_type):
    rng = np.random.default_rng(2)
    spell = {"text": "key {}".format, "hex": "{:08X}".format, "int": int}[key_type]
    offsets = np.cumsum([0, 0, *rng.integers(0, 8, 100), 0])
    a, b, c = ([spell(n) for n in rng.integers(0, 600, offsets[-1])] for _ in range(3))
    answers = []
    for place in (client, cluster):
        f = place.reserve(key_type, 5000, 1e-7, key_type=key_type, kind="cuckoo")
        calls = [f.add(a), *f.add_groups(b, offsets, 0.5), f.delete(pa.array(a)), f.contains([])]
        calls += [f.contains(np.array(c)), f.count_groups(c, offsets)]
        answers.append([call.tolist() for call in calls] + [f.info().keys, f.info().key_bytes])
    assert answers[0] == answers[1]


def test_digests_are_not_sent_to_a_filter_of_another_key_type(cluster, monkeypatch):
    target = cluster.reserve("retyped", 1000, 1e-9, key_type="int")
    keys, digest = [str(n) for n in range(100)], _routing.digest

    def replace_and_digest(parts):
        monkeypatch.undo()
        cluster.drop("retyped")
        cluster.reserve("retyped", 1000, 1e-9)
        return digest(parts)

    monkeypatch.setattr("filterd.ray._sharded.digest", replace_and_digest)
    assert target.add(keys).all()
    assert target.info().key_type == "text"
    assert target.contains(keys).all()


def test_records_are_judged_as_on_one_daemon_and_receipts_outlast_a_cut_add(
    cluster, client, monkeypatch
):
    pytest.importorskip("filterd_native", reason="this build has no Python extension")
    monkeypatch.setattr("filterd.ray._sharded._SLICE_RECORD_BYTES", 4000)
    rng = random.Random(6)
    texts = [" ".join(rng.choices("abcdefghij", k=rng.randrange(15))) for _ in range(500)]
    sharded, whole = (c.reserve("texts", 1e4, 1e-9, key_type="words:3") for c in (cluster, client))
    expected = whole.add_records(texts, 0.5)
    assert np.array_equal(sharded.add_records(pa.array(texts), 0.5), expected)
    assert np.array_equal(sharded.count_records(texts), whole.count_records(texts))

    apply, n_adds = sharded._apply_digests, itertools.count()

    def fail_amid_keys(command, digests, key_format):
        if command == "FD.MADD" and next(n_adds) == 1:
            apply(command, digests[: len(digests) * 3 // 4], key_format)
            raise filterd.ShardError("down")
        return apply(command, digests, key_format)

    sharded.clear()
    monkeypatch.setattr(sharded, "_apply_digests", fail_amid_keys)
    with pytest.raises(filterd.ShardError):
        sharded.add_records(texts, 0.5, receipts=range(500))
    for _ in range(2):
        assert np.array_equal(sharded.add_records(texts, 0.5, range(500)).added, expected.added)


def test_long_records_of_bases_are_cut_in_pieces_and_lose_no_kmer(cluster, client, monkeypatch):
    pytest.importorskip("filterd_native", reason="this build has no Python extension")
    monkeypatch.setattr("filterd.ray._sharded._SLICE_RECORD_BYTES", 1000)
    rng = random.Random(7)
    bases = ["".join(rng.choices("ACGT", k=size)) for size in (150, 3010, 0, 1000, 2500, 20)]
    sharded, whole = (c.reserve("bases", 1e4, 1e-9, key_type="kmers:31") for c in (cluster, client))
    for records, share in [(bases[:3], 1), (bases[1:4], 0.5)]:
        expected = whole.add_records(records, share)
        assert np.array_equal(sharded.add_records(records, share), expected)
    assert np.array_equal(sharded.count_records(bases), whole.count_records(bases))


def test_a_filter_is_made_on_all_shards_or_none(cluster):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ImportError, match="filterd-native"):
        patch.setattr("filterd._native.core", None)
        cluster.reserve("once", 100, 0.01, key_type="words:13")
    cluster.reserve("once", 100, 0.01)
    with pytest.raises(filterd.Error, match="exists"):
        cluster.reserve("once", 100, 0.01)
    with pytest.raises(redis.ResponseError):
        cluster.reserve("vast", 1e15, 0.01)
    with pytest.raises(filterd.NoSuchFilterError):
        cluster.filter("vast")


def test_the_claims_of_a_full_filter_take_4_bytes_a_key(cluster):
    n_keys = 3_000_000
    seen = cluster.reserve("roomy", n_keys, 1e-4, key_type="int")
    filterd.ray.drop_seen(ray.data.range(1), seen, "id", id_column="id")
    claims = _data._claims_of(seen)
    claims.add(np.arange(n_keys))
    assert claims.info().host_bytes < 4 * n_keys


def test_any_cut_attempt_loses_no_row(cluster, monkeypatch):
    """Another attempt, in other batches, runs before each request of the first, which is lost."""
    seen = cluster.reserve("attempts", 1000, 1e-9, key_type="int")
    claims = cluster.reserve("attempts:claims", 1000, 1e-9, key_type="int")
    keys, ids = np.arange(20) % 7, np.arange(20)
    apply = filterd.ray.ShardedFilter._apply_digests

    def attempt(order):
        return keys[order][_data._kept_rows(seen, claims, keys[order], ids[order])].tolist()

    for order in (ids, ids[::-1]):
        for n_before in range(5):
            countdown, other = [n_before], []

            def interleave(*args, countdown=countdown, other=other, order=order):
                countdown[0] -= 1
                if countdown[0] == -1:
                    other += attempt(order)
                return apply(*args)

            seen.clear(), claims.clear()
            with monkeypatch.context() as patch:
                patch.setattr(filterd.ray.ShardedFilter, "_apply_digests", interleave)
                first = attempt(ids)
            assert sorted(first) == sorted(other) == list(range(7)), n_before


def test_killing_a_shard_and_a_task_mid_run_loses_no_key_and_no_row(cluster, tmp_path):
    seen = cluster.reserve("pages", 100_000, 1e-9)
    seen.add([f"page {n}" for n in range(1000)])
    shard_pid = cluster.status()[1].pid

    def name_pages(batch):
        return {**batch, "url": np.char.add("page ", (batch["id"] % 21_000).astype(str))}

    def sabotage(batch):
        """Runs in the same task, once these rows' keys are added and before they are output."""
        for row, pid in ((5000, shard_pid), (15_000, os.getpid())):
            mark = tmp_path / str(row)
            if row in batch["id"] % 21_000 and not mark.exists():
                mark.touch()
                os.kill(pid, signal.SIGKILL)
        return batch

    def pages(rows):
        return sorted(row["id"] % 21_000 for row in rows.take_all())

    rows = ray.data.range(42_000, override_num_blocks=6).map_batches(name_pages, batch_size=None)
    fresh = filterd.ray.drop_seen(rows, seen, "url", id_column="id", batch_size=2000)
    kept = pages(fresh.map_batches(sabotage, batch_size=2000))
    assert len(list(tmp_path.iterdir())) == 2
    assert sorted(set(kept)) == list(range(1000, 21_000))
    assert len(kept) < 30_000, "only a row that raced for its key may be kept twice"
    assert eventually(lambda: seen.contains([f"page {n}" for n in range(21_000)])).all()
    assert cluster.status()[1].pid != shard_pid

    assert set(pages(fresh)) == set(kept), "a job that is run again loses nothing either"
    filterd.ray.commit(seen)
    assert pages(filterd.ray.drop_seen(rows, seen, "url", id_column="id")) == []


def test_a_killed_actor_or_node_comes_back_with_its_keys(cluster, nodes):
    target = cluster.reserve("kept", 1000, 1e-6, key_type="int")
    target.add(np.arange(1000))
    node = next(iter(nodes.worker_nodes))
    index = node_ids().index(node.node_id)

    def check_restarted(old_pid):
        if cluster.status()[index].pid in (old_pid, None):
            raise filterd.ShardError

    pid = cluster.status()[index].pid
    os.kill(in_actors(lambda _: os.getpid())[index], signal.SIGKILL)
    eventually(lambda: check_restarted(pid))
    assert target.contains(np.arange(1000)).all()

    pid = cluster.status()[index].pid
    nodes.remove_node(node)
    nodes.add_node(**NODE)
    eventually(lambda: check_restarted(pid))
    assert target.contains(np.arange(1000)).all()


def test_a_shard_without_its_own_data_is_an_error(cluster, data_dir):
    keys, own, aside = np.arange(1000), data_dir / "main" / "shard-0", data_dir / "aside"
    target = cluster.reserve("guarded", 1000, 1e-6, key_type="int")
    target.add(keys)

    def restart_with(source):
        """Puts a directory in the shard's place, while the daemon cannot run, and kills it."""
        pid = cluster.status()[0].pid
        os.kill(pid, signal.SIGSTOP)
        shutil.rmtree(own) if aside.exists() else own.rename(aside)
        shutil.copytree(source, own) if source else own.mkdir()
        os.kill(pid, signal.SIGKILL)

    for source in (None, data_dir / "main" / "shard-1"):
        restart_with(source)
        await_error(lambda: target.contains(keys), "another shard's" if source else "lost its data")
        shutil.copy(aside / "shard.json", own)  # so the daemon starts, on the wrong data
        await_error(lambda: target.contains(keys), "has no part")
        with pytest.raises(filterd.ShardError, match="has no part"):
            cluster.reserve("guarded", 1000, 1e-6, key_type="int", exist_ok=True)
    restart_with(aside)
    assert eventually(lambda: target.contains(keys)).all()


def test_a_new_start_needs_the_same_shards(cluster, data_dir):
    def start(n_shards, **settings):
        return filterd.ray.start("again", n_shards, data_dir, **(SETTINGS | settings))

    with pytest.raises(filterd.ShardError, match="no node has room for shard 3"):
        start(4)
    first = start(2, gpus_per_shard=0)
    first.reserve("f", 100, 1e-6).add(list("abcdefgh"))
    assert filterd.ray.connect("again", 2).filter("f").contains(list("abcdefgh")).all()
    with pytest.raises(filterd.ShardError, match="has 2 shards, not 3"):
        filterd.ray.connect("again", 3)
    with pytest.raises(filterd.ShardError, match="is running"):
        start(2)
    first.stop()

    with pytest.raises(filterd.ShardError, match="of 2 shards, not 3"):
        start(3)
    (data_dir / "again" / "shard-1").rename(data_dir / "away")
    with pytest.raises(filterd.ShardError, match="no live node has .*shard-1"):
        start(2)
    (data_dir / "away").rename(data_dir / "again" / "shard-1")
    second = start(2, gpus_per_shard=0)
    assert second.filter("f").contains(list("abcdefgh")).all()
    second.stop()


def test_a_new_start_takes_neither_a_stale_copy_nor_an_empty_disk(nodes, tmp_path, monkeypatch):
    listed = [node for node in ray.nodes() if node["Alive"]]
    disks = {node["NodeID"]: tmp_path / str(at) for at, node in enumerate(listed)}
    run_on = _cluster._run_on

    def run_with_own_disk(node, work, *args):
        is_survey = work is _cluster._survey
        return run_on(node, work, *([disks[node["NodeID"]] / "moved"] if is_survey else args))

    def start(**settings):
        return filterd.ray.start("moved", 1, tmp_path / "0", **settings, **SETTINGS)

    monkeypatch.setattr(ray, "nodes", lambda: listed)
    monkeypatch.setattr(_cluster, "_run_on", run_with_own_disk)
    first = start(gpus_per_shard=0)
    shutil.copytree(tmp_path / "0", tmp_path / "1")
    first.reserve("f", 100, 1e-6).add(["later"])
    first.stop()
    with pytest.raises(filterd.ShardError, match="different copies of .*shard-0"):
        start(gpus_per_shard=0)

    shutil.rmtree(tmp_path / "1")
    del listed[0]["Resources"]["GPU"]  # so the default, a GPU each, rules out the data's node
    with pytest.raises(filterd.ShardError, match="no node has room for shard 0"):
        start()
    second = start(gpus_per_shard=0)
    assert second.filter("f").contains(["later"])[0]
    second.stop()
