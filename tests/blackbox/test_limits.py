"""Malformed, oversized, stalled and numerous clients harm nobody else."""

import contextlib
import re
import resource
import signal
import socket
import threading
from pathlib import Path

import pytest
from harness import ReplyError, encode, run


def last_words(client):
    """The error with which the server ends a connection."""
    error = client.read()
    assert isinstance(error, ReplyError)
    assert client.stream.read() == b""
    return str(error)


def peak_resident_bytes(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.mark.parametrize(
    ("wire", "cause"),
    [
        (b"*2\r\n$4\r\nECHO\r\n:1\r\n", "expected '$'"),
        (b"*2\r\n$4\r\nECHO\r\n$268435456\r\n", "limit of 268435456 bytes"),
        (b"a" * 70_000, "limit of 65536 bytes"),
    ],
    ids=["type", "size", "inline"],
)
def test_a_malformed_request_ends_only_its_connection(daemon, wire, cause):
    bystander, client = daemon.connect(), daemon.connect()
    # The bytes that follow would make a plain close() reset the connection and lose the error.
    client.socket.sendall(encode("PING") + wire + bytes(3_000_000))
    assert client.read() == b"PONG"
    assert cause in last_words(client)
    assert bystander("PING") == b"PONG"


def test_http_is_dropped_before_its_body_runs(daemon):
    client, browser = daemon.connect(), daemon.connect()
    client("BF.ADD", "f", "oak")
    browser.socket.sendall(b"PUT / HTTP/1.1\r\nFLUSHALL\r\n\r\nFLUSHALL\r\n")
    assert browser.stream.read() == b""
    assert client("BF.EXISTS", "f", "oak") == 1


def test_a_half_closed_client_gets_its_replies(daemon):
    client = daemon.connect()
    client.socket.sendall(b"BF.ADD f oak\r\nBF.EXISTS f oak\r\nBF.EXI")
    client.socket.shutdown(socket.SHUT_WR)
    assert client.stream.read() == b":1\r\n:1\r\n"


def test_a_long_pipeline_may_be_written_before_any_of_it_is_read(daemon):
    client = daemon.connect()
    client.socket.sendall(encode("ECHO", bytes(1000)) * 30_000)
    assert all(client.read() == bytes(1000) for _ in range(30_000))


def test_a_burst_of_costly_commands_takes_turns_with_other_clients(serve):
    daemon = serve("--engine", "cpu", "--threads", 1)
    hog, other = daemon.connect(), daemon.connect()
    assert hog("PING") == other("PING")
    daemon.process.send_signal(signal.SIGSTOP)
    hog.socket.sendall(b"INFO\n" * 2000)
    other.send("INFO")
    daemon.process.send_signal(signal.SIGCONT)
    assert int(re.search(rb"total_commands_processed:(\d+)", other.read())[1]) < 2000


def test_a_stalled_request_is_ended_and_an_idle_client_is_not(serve):
    daemon = serve("--engine", "cpu", "--stall-timeout", 1)
    idle, stalled = daemon.connect(), daemon.connect()
    assert idle("PING") == b"PONG"
    stalled.socket.sendall(encode("ECHO", "never finished")[:-5])
    assert "--stall-timeout" in last_words(stalled)
    assert idle("PING") == b"PONG"


def test_an_abandoned_transaction_gives_way_when_memory_is_short(serve):
    args = ["--max-buffer-memory", "8MiB", "--max-connections", 10, "--stall-timeout", 1]
    client = serve("--engine", "cpu", *args).connect()
    client("MULTI")
    for _ in range(40):
        client("ECHO", bytes(100_000))
    assert "MULTI stalled" in last_words(client)


def test_a_large_reply_is_buffered_once(serve):
    args = ["--engine", "cpu", "--max-buffer-memory", "8MiB", "--max-connections", 1]
    client = serve(*args).connect()
    message = bytes(2_900_000)  # fits twice with room to grow, but not three times
    assert client("ECHO", message) == message
    client.send("ECHO", bytes(4_500_000))
    assert "--max-buffer-memory" in last_words(client)


def test_connections_past_the_limit_are_told(serve):
    daemon = serve("--engine", "cpu", "--max-connections", 3)
    clients = [daemon.connect() for _ in range(3)]
    assert "max number of clients" in last_words(daemon.connect())
    assert all(client("PING") == b"PONG" for client in clients)


def test_the_descriptor_limit_lowers_the_connection_limit(serve):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (160, 160))

    daemon = serve("--engine", "cpu", "--threads", 1, preexec_fn=limit)
    allowed = int(daemon.wait_for_log(r"allows only (\d+) connections")[1])
    clients = [daemon.connect() for _ in range(allowed)]
    assert "max number of clients" in last_words(daemon.connect())
    assert clients[-1]("BF.ADD", "f", "oak") == 1


def test_a_normal_client_is_served_among_ten_thousand_and_hogs(serve):
    cap_bytes, n_idle = 64 << 20, 9_900
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard_limit < 10_200:
        pytest.skip("needs a limit of 10,200 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    daemon = serve("--engine", "cpu", "--threads", 2, "--max-buffer-memory", cap_bytes)
    normal = daemon.connect()
    normal("BF.ADD", "f", "oak")
    baseline_bytes = peak_resident_bytes(daemon)

    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port)))
            for _ in range(n_idle + 98)
        ]
        for idle in sockets[:n_idle]:
            idle.sendall(b"*2\r\n$4\r\nECHO\r\n$200000000\r\nannounced, never sent")
        unread_replies, huge = encode("ECHO", bytes(500)) * 2000, bytes(1 << 20)
        for hog in sockets[n_idle:]:
            hog.setblocking(False)
        for hog in sockets[-20:]:
            hog.send(b"*2\r\n$4\r\nECHO\r\n$200000000\r\n")
        pending = dict.fromkeys(sockets[n_idle:], b"")
        for _ in range(20):
            for i, (hog, rest) in enumerate(pending.items()):
                rest = rest or memoryview(unread_replies if i < 78 else huge)
                with contextlib.suppress(OSError):
                    pending[hog] = rest[hog.send(rest) :]
            assert normal("BF.MEXISTS", "f", "oak", "elm") == [1, 0]

        with pytest.raises(ReplyError, match="--max-buffer-memory"):
            daemon.connect()("ECHO", bytes(cap_bytes))
        assert int(normal.info()["connected_clients"]) > n_idle
        maps = Path(f"/proc/{daemon.process.pid}/maps").read_text()
        if not re.search("lib[at]san", maps):  # sanitizers hold on to freed memory
            assert peak_resident_bytes(daemon) - baseline_bytes < cap_bytes + 2000 * len(sockets)


def test_a_client_that_does_not_read_is_paused_and_loses_nothing(serve):
    args = ["--engine", "cpu", "--max-buffer-memory", "8MiB", "--max-connections", 10]
    client = serve(*args).connect()
    words = [b"%06d" % i * 100 for i in range(60_000)]
    writer = threading.Thread(
        target=client.socket.sendall, args=[b"".join(encode("ECHO", word) for word in words)]
    )
    writer.start()
    writer.join(0.5)
    assert writer.is_alive()
    assert all(client.read() == word for word in words)
    writer.join()


def test_sigterm_finishes_the_request_that_is_on_its_way(serve, tmp_path):
    args = ["--engine", "cpu", "--data-dir", tmp_path / "data"]
    daemon = serve(*args)
    client, idle = daemon.connect(), daemon.connect()
    assert client("PING") == idle("PING")
    request = encode("BF.MADD", "f", "oak", "elm")
    client.socket.sendall(request[:-3])
    daemon.process.terminate()
    assert idle.stream.read() == b""
    client.socket.sendall(request[-3:])
    assert client.read() == [1, 1]
    assert daemon.process.wait(60) == 0
    assert serve(*args).connect()("BF.MEXISTS", "f", "oak", "elm") == [1, 1]


def test_binding_beyond_loopback_needs_a_guard(tmp_path):
    done = run("serve", "--bind", "0.0.0.0", "--port", 0, "--data-dir", tmp_path, status=None)
    assert done.returncode != 0 and b"--password-file" in done.stderr
