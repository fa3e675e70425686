"""The Unix socket: its file, who may use it, and the clients that do."""

import json
import signal
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import redis
from harness import ReplyError, run


@pytest.fixture
def path():
    """pytest's own folders may be too deep for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "a:1 b.sock"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def refusal(tmp_path, *args, status=1):
    common = ["--port", 0, "--engine", "cpu", "--data-dir", tmp_path / "other"]
    return run("serve", *common, *args, status=status).stderr.decode()


def test_redis_clients_and_the_command_line_use_it(serve, path, tmp_path):
    (tmp_path / "conf").write_text(f"unixsocket = {path}\n")
    daemon = serve("--config", tmp_path / "conf", "--engine", "cpu", "--fsync", "no")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    client = redis.Redis(unix_socket_path=str(path))
    assert client.info()["tcp_port"] == 0
    assert client.bf().add("f", "a") == 1
    assert subprocess.check_output(["redis-cli", "-s", path, "BF.EXISTS", "f", "a"]) == b"1\n"
    run("add", "--server", path, "f", stdin=b"b\n")
    asked = run("query", "--server", f"./{path.name}", "f", stdin=b"a\nb\nc\n", cwd=path.parent)
    assert asked.stdout == b"a\nb\n"
    assert b"has no TLS" in run("query", "-s", path, "--tls", "f", status=2).stderr
    with pytest.raises(redis.ResponseError, match="needs TCP"):
        client.replicaof("127.0.0.1", free_port())

    other = daemon.connect()
    fields = dict(word.split("=") for word in other("CLIENT", "INFO").decode().split())
    assert (fields["addr"], fields["flags"]) == (f"{path}:0".replace(" ", "?"), "U")
    assert client.client_kill_filter(addr=fields["addr"], skipme=True) >= 1
    with pytest.raises(ConnectionError):
        other.read()
    assert daemon.stop() == 0
    assert not path.exists()
    assert b".sock': connect: No such file" in run("query", "-s", path, "f", status=2).stderr


def test_only_a_socket_that_nobody_has_is_replaced(serve, path, tmp_path):
    path.write_text("precious")
    assert "no socket" in refusal(tmp_path, "--unixsocket", path)
    assert path.read_text() == "precious"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as loading:  # bound, and not yet listening
        loading.bind(str(path))
        assert "another process is using it" in refusal(tmp_path, "--unixsocket", path)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as replacing:  # has found it stale too
        replacing.bind(f"\0filterd:{path.stat().st_dev}:{path.stat().st_ino}".ljust(108, "\0"))
        assert "another process is using it" in refusal(tmp_path, "--unixsocket", path)

    first = serve("--unixsocket", path, "--engine", "cpu")
    assert "another process is using it" in refusal(tmp_path, "--unixsocket", path)
    assert first.connect()("PING") == b"PONG"
    path.unlink()
    path.write_text("another's")
    first.process.send_signal(signal.SIGINT)
    assert first.process.wait() == 0
    assert path.read_text() == "another's"


def test_bad_settings_leave_no_file(path, tmp_path):
    longest = path.parent / ("x" * (106 - len(str(path.parent))))
    assert "at most 107 bytes" in refusal(tmp_path, "--unixsocket", f"{longest}x")
    assert b"at most 107 bytes" in run("query", "-s", f"{longest}x", "f", status=2).stderr
    assert "needs TCP" in refusal(tmp_path, "--unixsocket", longest, "--min-replicas", 1)
    for mode in "", "0", "680", "1777", "rw":
        assert "octal" in refusal(
            tmp_path, "--unixsocket", path, "--unixsocketperm", mode, status=2
        )
    assert not list(path.parent.iterdir())


def test_passwords_and_limits_hold_beside_tcp(serve, path, tmp_path):
    (tmp_path / "password").write_text("right")
    args = ["--password-file", tmp_path / "password", "--max-connections", 2, "--port", free_port()]
    daemon = serve("--unixsocket", path, "--unixsocketperm", "0660", "--engine", "cpu", *args)
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    tcp, local = daemon.connect(), daemon.connect(path=path)
    with pytest.raises(ReplyError, match="NOAUTH"):
        local("DBSIZE")
    assert tcp("AUTH", "right") == b"OK"
    assert "max number of clients" in str(daemon.connect(path=path).read())
    started = time.monotonic()
    for guess in range(11):
        with pytest.raises(ReplyError, match="WRONGPASS"):
            local("AUTH", guess)
    assert time.monotonic() - started > 0.2
    assert local("AUTH", "right") == b"OK"
    assert tcp.info()["total_connections_received"] == "2"


def test_the_benchmark_times_it_with_lent_pages(serve, path):
    small = ["bench", "--json", "--seconds", 0.02, "--capacity", 10000, "--connections", 1]
    done = run(*small, "--engine", "cpu", "--dir", path.parent, "--path", "unix", "--depth", 2)
    assert json.loads(done.stdout)["cells"][0]["keys_per_s"] > 0
    assert not list(path.parent.iterdir())
    daemon = serve("--unixsocket", path, "--engine", "cpu", "--fsync", "no")
    run(*small, "--no-ceilings", "--port", path)
    assert int(daemon.connect().info()["total_commands_processed"]) > 10
