"""Pipelines that are written whole before any reply is read, as redis-py's are."""

import threading
import time
from pathlib import Path

import pytest
import redis
from harness import TIMEOUT_S, ReplyError, encode
from test_tls import pem, tls_args  # noqa: F401

WORD = bytes(100_000)
SMALL = ["--max-buffer-memory", "8MiB", "--max-connections", 10, "--stall-timeout", 1]


@pytest.fixture(params=["plain", "tls"])
def start(request, serve, pem):  # noqa: F811
    def start(*args):
        is_tls = request.param == "tls"
        daemon = serve(*(tls_args(pem) if is_tls else ["--engine", "cpu"]), *args)
        tls = {"ssl": True, "ssl_ca_certs": pem / "server"} if is_tls else {}
        return redis.Redis("127.0.0.1", daemon.port, socket_timeout=TIMEOUT_S, **tls)

    return start


def echoes(client, n, transaction=False):
    pipeline = client.pipeline(transaction=transaction)
    for _ in range(n):
        pipeline.echo(WORD)
    return pipeline


@pytest.mark.parametrize("transaction", [False, True], ids=["pipeline", "multi"])
def test_replies_may_pass_the_pause_while_memory_lasts(start, transaction):
    with start("--max-buffer-memory", "2GiB") as client:
        assert echoes(client, 1100, transaction).execute() == [WORD] * 1100


def test_past_the_memory_each_request_gets_the_cause_and_does_not_run(start):
    with start(*SMALL) as client:
        pipeline = echoes(client, 600)
        pipeline.execute_command("BF.ADD", "f", "oak")
        replies = pipeline.execute(raise_on_error=False)
        n_run = replies.count(WORD)
        assert 0 < n_run < 600 and len(replies) == 601
        assert all("--max-buffer-memory" in str(error) for error in replies[n_run:])
        assert client.exists("f") == 0


def test_one_that_never_reads_does_not_make_memory_short(serve):
    args = ["--max-buffer-memory", "320MiB", "--max-connections", 2, "--stall-timeout", 2]
    daemon = serve("--engine", "cpu", *args)
    hog, other = daemon.connect(), daemon.connect()
    for _ in range(2000):
        hog.send("ECHO", WORD)
    assert 100 << 20 < int(other.info()["mem_clients_normal"]) <= 161 << 20


def test_a_slow_reader_is_paced_and_not_ended(serve):
    client = serve("--engine", "cpu", *SMALL).connect()
    writer = threading.Thread(target=client.socket.sendall, args=[encode("ECHO", WORD) * 600])
    writer.start()
    for i in range(600):
        time.sleep(0.02 if i < 100 else 0)
        assert client.read() == WORD
        assert i != 99 or writer.is_alive()
    writer.join()


def test_an_error_behind_unread_replies_reaches_a_client_that_is_still_writing(daemon):
    client = daemon.connect()
    client.socket.sendall(encode("ECHO", WORD) * 200 + b"*1\r\n:1\r\n" + WORD * 500)
    assert all(client.read() == WORD for _ in range(200))
    assert isinstance(client.read(), ReplyError)


def test_polling_for_the_next_request_ends(serve):
    daemon = serve("--engine", "cpu", "--fsync", "no")
    call = daemon.connect()
    for key in range(300):
        call("BF.ADD", "f", key)
        assert call("BF.EXISTS", "f", key) == 1
    tasks = list(Path(f"/proc/{daemon.process.pid}/task").iterdir())
    deadline = time.monotonic() + TIMEOUT_S
    while any((task / "stat").read_text().split()[2] == "R" for task in tasks):
        assert time.monotonic() < deadline
        time.sleep(0.005)
