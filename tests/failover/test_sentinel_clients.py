"""Clients through one failover, with passwords and TLS."""

import pickle
import shutil
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import filterd
import pytest
import redis
from cluster import PASSWORD, SECRET, Cluster
from harness import TIMEOUT_S
from network import Loopback


@pytest.fixture
def cluster(tmp_path):
    if not shutil.which("redis-sentinel"):
        pytest.skip("needs redis-sentinel")
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=filterd"
        " -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.crt"
    )
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.create_default_context(
        cafile=shutil.copy(tmp_path / "server.crt", tmp_path / "ca.crt")
    )
    with (
        closing(Loopback()) as network,
        closing(Cluster(tmp_path, network, True, tls=tls)) as nodes,
    ):
        nodes.start_all()
        yield nodes


def test_clients_leave_a_frozen_primary_and_repeat_no_write(cluster):
    tls = {"ssl": True, "ssl_ca_certs": str(cluster.folder / "ca.crt")}
    primary = cluster.settle()
    sentinels = redis.Sentinel(
        cluster.sentinel_addresses(), sentinel_kwargs={"password": SECRET, **tls}
    )
    plain = sentinels.master_for("filterd", password=PASSWORD, socket_timeout=TIMEOUT_S, **tls)
    with cluster.client(**tls) as adder, cluster.client(**tls) as dropper, plain:
        seen = adder.reserve("seen", 1000, 1e-9)
        assert seen.add(["oak"]).all() and plain.bf().add("seen", "ash")
        dropper.reserve("spare", 1000, 0.01)

        cluster.signal("daemon", primary, signal.SIGSTOP)
        with ThreadPoolExecutor() as threads:
            drop = threads.submit(dropper.drop, "spare")
            assert seen.add(["oak", "ash", "elm"]).tolist() == [False, False, True]
            assert isinstance(drop.exception(), redis.ConnectionError)
        assert dropper.filter("spare").info().keys == 0
        with pytest.raises(filterd.NoSuchFilterError):
            dropper.filter("typo")

        cluster.signal("daemon", primary, signal.SIGCONT)
        assert cluster.settle() != primary
        assert plain.bf().madd("seen", "elm", "fir") == [0, 1]
        replica = sentinels.slave_for("filterd", password=PASSWORD, **tls)
        assert replica.bf().exists("seen", "fir")
        assert replica.execute_command("HELLO")[b"role"] == b"replica"


def test_it_gives_up_without_a_sentinel():
    with closing(Loopback()) as network:
        client = filterd.SentinelClient([("127.0.0.1", network.ports[0])], failover_seconds=0.2)
        with client, pytest.raises(redis.sentinel.MasterNotFoundError):
            client.filter("seen")


def test_a_pickle_keeps_the_settings_but_no_password():
    client = filterd.SentinelClient([("127.0.0.1", 1)], "other", sentinel_socket_timeout=2)
    assert pickle.loads(pickle.dumps(client)).__reduce__()[1] == ([("127.0.0.1", 1)], "other")
    with pytest.raises(TypeError, match="sentinel_password"):
        pickle.dumps(filterd.SentinelClient([("127.0.0.1", 1)], sentinel_password=SECRET))
