"""Stock Redis clients, and replies recorded from RedisBloom."""

import subprocess
import sys
from pathlib import Path

import pytest
import redis
from harness import TIMEOUT_S

CONFORMANCE = Path(__file__).parents[1] / "conformance"


def test_replies_match_those_recorded_from_redisbloom(daemon):
    recording = CONFORMANCE / "redisbloom.jsonl"
    command = [sys.executable, CONFORMANCE / "replay.py", str(daemon.port), recording]
    done = subprocess.run(command, capture_output=True, text=True, timeout=5 * TIMEOUT_S)
    n_scenarios = len(recording.read_text().splitlines())
    assert done.stdout == f"{n_scenarios} passed, 0 failed\n"


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def client(request, daemon):
    with redis.Redis("127.0.0.1", daemon.port, protocol=request.param, client_name="app") as client:
        yield client


def test_redis_py_uses_both_kinds_of_filter(client):
    bloom, cuckoo = client.bf(), client.cf()
    assert bloom.create("b", 0.0001, 1000, expansion=4)
    assert bloom.madd("b", "oak", "ash", "oak") == [1, 1, 0]
    assert bloom.insert("b", ["elm"], noCreate=True) == [1]
    assert bloom.mexists("b", "elm", "yew") == [1, 0]
    assert bloom.card("b") == 3

    assert cuckoo.create("c", 1000, expansion=2, bucket_size=4, max_iterations=50)
    assert cuckoo.insert("c", ["cod", "cod"]) == [1, 1]
    assert cuckoo.insertnx("c", ["cod", "eel"]) == [0, 1]
    assert cuckoo.delete("c", "cod")
    assert cuckoo.count("c", "cod") == 1

    with pytest.raises(redis.ResponseError, match="wrong kind of value"):
        bloom.add("c", "oak")
    assert sorted(client.scan_iter(count=1)) == [b"b", b"c"]

    cursor, chunk = bloom.scandump("b", 0)
    while cursor:
        bloom.loadchunk("copy", cursor, chunk)
        cursor, chunk = bloom.scandump("b", cursor)
    assert bloom.mexists("copy", "oak", "ash", "elm", "yew") == [1, 1, 1, 0]


def test_redis_py_pipelines_with_and_without_a_transaction(client):
    for transaction in (True, False):
        pipeline = client.pipeline(transaction=transaction)
        pipeline.execute_command("BF.ADD", "f", "oak").expire("f", 500)
        pipeline.execute_command("BF.EXISTS", "f", "oak").delete("f")
        assert pipeline.execute() == [1, True, 1, 1]


def test_redis_py_parses_what_describes_the_server(client):
    client.bf().add("f", "oak")
    info = client.info()
    assert (info["arch_bits"], info["cluster_enabled"], info["role"]) == (64, 0, "master")
    assert info["db0"] == {"keys": 1, "expires": 0, "avg_ttl": 0}
    assert info["modules"][0]["name"] == "bf"
    assert client.client_info()["name"] == "app"
    assert [entry["name"] for entry in client.client_list()] == ["app"]
    assert client.config_get("append*") == {"appendfsync": "always", "appendonly": "yes"}
    assert len(client.command()) == client.command_count()
    assert client.memory_usage("f") > 0
    assert client.time()[0] > 1_700_000_000


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py_logs_in(serve, tmp_path, protocol):
    (tmp_path / "password").write_text("sesame\n")
    port = serve("--engine", "cpu", "--password-file", tmp_path / "password").port
    with redis.Redis("127.0.0.1", port, protocol=protocol, password="sesame") as client:
        assert client.bf().add("f", "oak")
    with (
        redis.Redis("127.0.0.1", port, protocol=protocol, password="guess", retry=None) as client,
        pytest.raises(redis.AuthenticationError),
    ):
        client.ping()


def test_redis_cli(daemon):
    def cli(*args, stdin=b""):
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(daemon.port), *args]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=TIMEOUT_S)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    assert cli("bf.madd", "f", "oak", "oak").split() == ["1", "0"]
    assert cli("-3", "BF.EXISTS", "f", "oak").strip() == "(true)"
    script = b'MULTI\nCF.ADD g "two words"\nCF.COUNT g "two words"\nEXEC\n'
    assert cli(stdin=script).split() == ["OK", "QUEUED", "QUEUED", "1", "1"]
    adds = b"".join(b"BF.ADD many key%d\r\n" % i for i in range(1000))
    assert "errors: 0, replies: 1000" in cli("--pipe", stdin=adds)
    assert sorted(cli("--scan").split()) == ["f", "g", "many"]


def test_redis_py_touches_and_sets_its_switches(client):
    client.bf().add("f", "oak")
    assert client.touch("f", "none", "f") == 2
    assert client.client_no_evict("on") and client.client_no_touch("OFF")
    with pytest.raises(redis.ResponseError, match="syntax"):
        client.client_no_evict("maybe")


def test_the_first_match_for_used_memory_is_the_number_as_redis_cli_expects(daemon):
    assert daemon.connect()("INFO").partition(b"used_memory")[2].startswith(b":")
