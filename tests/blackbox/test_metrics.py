"""/metrics, /health and the alert rules."""

import http.client
import re
import shutil
import signal
import time
from pathlib import Path
from urllib.parse import unquote_to_bytes

import pytest
from harness import FILTERD_STANDIN, TIMEOUT_S, encode, run

HERE = Path(__file__).parent
ALERTS = HERE.parents[1] / "deploy/alerts.yml"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")


def request(log, path, method="GET"):
    port = int(re.search(r"metrics at http://127.0.0.1:(\d+)/metrics", log)[1])
    connection = http.client.HTTPConnection("127.0.0.1", port, TIMEOUT_S)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode("ascii")
    finally:
        connection.close()


def scrape(daemon):
    status, page = request(daemon.log(), "/metrics")
    samples = [line.rsplit(" ", 1) for line in page.splitlines() if not line.startswith("#")]
    assert status == 200 and len(dict(samples)) == len(samples)
    return {series: float(value) for series, value in samples}


def labels(samples):
    return re.findall(r'filterd_filter_keys\{filter="([^"]*)"\}', "".join(samples))


def add(client, name, n_keys):
    client("FD.MADD", name, "WIDTH", 8, b"".join(i.to_bytes(8, "little") for i in range(n_keys)))


def reserve(client, name):
    client("FD.RESERVE", name, "BLOOM", "CAPACITY", 1000, "ERROR", 0.01, "NONSCALING")


@pytest.fixture
def watched(serve):
    return serve("--engine", "cpu", "--metrics-port", 0)


def test_it_is_off_unless_asked_for(daemon):
    assert "metrics" not in daemon.log().replace(str(daemon.log_path.parent), "")


def test_paths_and_methods(watched):
    assert request(watched.log(), "/health") == (200, "ok\n")
    assert request(watched.log(), "/health", "HEAD") == (200, "")
    assert request(watched.log(), "/")[0] == 404
    assert request(watched.log(), "/metrics", "POST")[0] == 405


def test_figures_match_info_and_the_filter(watched):
    client = watched.connect()
    reserve(client, "seen")
    add(client, "seen", 500)
    client("FD.MEXISTS", "seen", "WIDTH", 8, bytes(8 * 100))
    samples, info = scrape(watched), client.info()

    assert samples['filterd_lookup_keys_total{engine="cpu"}'] == int(info["keys_cpu"]) == 100
    assert samples['filterd_lookup_batch_keys_bucket{engine="cpu",le="64"}'] == 0
    assert samples['filterd_lookup_batch_keys_bucket{engine="cpu",le="128"}'] == 1
    assert samples['filterd_lookup_batch_duration_seconds_count{engine="cpu"}'] == 1
    assert samples["filterd_memory_used_bytes"] == int(info["used_memory"]) > 0
    assert samples["filterd_log_bytes"] == int(info["log_bytes"]) > 0
    assert samples["filterd_gpu_up"] == samples["filterd_filters_past_rate"] == 0
    assert samples['filterd_filter_fill_ratio{filter="seen"}'] == pytest.approx(0.5, abs=0.01)
    assert samples['filterd_filter_target_error_ratio{filter="seen"}'] == 0.01
    assert 0 < samples['filterd_filter_estimated_error_ratio{filter="seen"}'] < 0.001


@needs_promtool
def test_any_name_gives_a_valid_label_of_its_own(watched):
    client = watched.connect()
    short = [b'a"} 1\nforged{x="', b"back\\slash", b"\xff\x00", "é".encode(), b"%FF%00", b"plain"]
    for name in [*short, b"x" * 5000, b"x" * 5001, b"x" * 199 + b"\n" * 9]:
        client("BF.ADD", name, "a")
    found = labels(scrape(watched))
    assert len(set(found)) == len(short) + 3 and max(map(len, found)) <= 220
    assert {unquote_to_bytes(label) for label in found if "%~" not in label} == set(short)
    page = request(watched.log(), "/metrics")[1]
    run("check", "metrics", stdin=page.encode(), binary="promtool")


def test_only_the_most_urgent_of_many_filters_are_listed(serve):
    daemon = serve("--engine", "cpu", "--metrics-port", 0, "--metrics-filters", 3, "--fsync", "no")
    client = daemon.connect()
    client.socket.sendall(b"".join(encode("BF.ADD", f"idle{i}", "a") for i in range(2000)))
    assert [client.read() for _ in range(2000)] == [1] * 2000
    for name, n_keys in [("b", 700), ("d", 500), ("c", 950), ("a", 600)]:
        reserve(client, name)
        add(client, name, n_keys)
    samples = scrape(daemon)
    assert labels(samples) == ["c", "b", "a"]
    assert (samples["filterd_filters"], samples["filterd_filters_omitted"]) == (2004, 2001)


def test_a_failed_reload_shows_until_one_succeeds(serve, tmp_path):
    path = tmp_path / "list.flt"
    run("build", "-o", path, stdin=b"a\n")
    daemon = serve("--load", f"list={path}", "--metrics-port", 0)
    for source, target, n_read in [(path, tmp_path / "away", 0), (tmp_path / "away", path, 1)]:
        source.rename(target)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log(f"reloaded {n_read} of 1")
        assert scrape(daemon)["filterd_stale_files"] == 1 - n_read


def test_a_gpu_fault_shows_and_leaves_the_daemon_in_service(serve, tmp_path):
    env = {"STANDIN_FAULT_FILE": str(tmp_path / "fault")}
    daemon = serve("--engine", "gpu", "--metrics-port", 0, binary=FILTERD_STANDIN, env=env)
    client = daemon.connect()
    reserve(client, "seen")
    add(client, "seen", 10)
    assert scrape(daemon)["filterd_gpu_up"] == 1
    deadline = time.monotonic() + TIMEOUT_S
    while (info := client.info())["gpu_faulted"] == "0":
        assert time.monotonic() < deadline
        if info["keys_gpu"] != "0":
            (tmp_path / "fault").touch()
        assert client("FD.MEXISTS", "seen", "WIDTH", 8, bytes(8 * 8)) == b"\xff"
    samples = scrape(daemon)
    assert samples['filterd_lookup_keys_total{engine="gpu"}'] > 0
    assert (samples["filterd_gpu_up"], samples["filterd_gpu_faulted"]) == (0, 1)
    assert request(daemon.log(), "/health") == (200, "degraded\nthe GPU has failed\n")


def test_the_state_of_a_replica_and_its_link_shows(serve, tmp_path):
    def node(name, *args):
        return serve("--engine", "cpu", "--metrics-port", 0, "--data-dir", tmp_path / name, *args)

    def await_series(daemon, **wanted):
        deadline = time.monotonic() + TIMEOUT_S
        while not {(f"filterd_{k}", v) for k, v in wanted.items()} <= scrape(daemon).items():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    primary = node("primary")
    primary.connect()("BF.ADD", "seen", "a")
    replica = node("replica", "--replicaof", primary.address)
    await_series(primary, replica=0, replicas=1, replicas_in_step=1, replication_lag_bytes=0)
    await_series(replica, replica=1, replica_link_up=1, out_of_step=0, replica_copies_total=1)
    leader, follower = primary.connect().info(), replica.connect().info()
    assert leader["slave0"].startswith(f"ip=127.0.0.1,port={replica.port},state=online,")
    assert follower["slave_repl_offset"] == leader["master_repl_offset"] != "0"
    assert len(leader["run_id"]) == 40 and leader["run_id"] != follower["run_id"]

    primary.kill()
    await_series(replica, replica_link_up=0, out_of_step=1)
    assert request(replica.log(), "/health") == (503, "out of step\n")
    assert "master_link_down_since_seconds" in replica.connect().info()


@needs_promtool
def test_alerts_fire_for_their_causes():
    run("test", "rules", HERE / "alerts_test.yml", binary="promtool")


def test_alerts_and_the_docs_name_only_metrics_that_exist(watched):
    watched.connect()("BF.ADD", "seen", "a")
    families = set(re.findall(r"# TYPE (\w+)", request(watched.log(), "/metrics")[1]))
    for path in (ALERTS, HERE.parents[1] / "docs/operations.md"):
        named = set(re.findall(r"filterd_[a-z][a-z_]+", path.read_text()))
        assert named and named <= families, path
