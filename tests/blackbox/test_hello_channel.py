"""Sentinel's pub/sub channel, and the commands that follow its change of a role."""

import socket

import pytest
import redis
from harness import TIMEOUT_S, ReplyError, encode

CHANNEL = b"__sentinel__:hello"


@pytest.fixture
def daemon(serve):
    return serve("--engine", "cpu", "--threads", 3)


def subscriber(daemon, protocol=2):
    connection = daemon.connect()
    connection("HELLO", protocol)
    assert connection("SUBSCRIBE", CHANNEL) == [b"subscribe", CHANNEL, 1]
    return connection


def test_subscribers_on_every_loop_get_later_messages_in_order(daemon, call):
    assert call("PUBLISH", CHANNEL, "too early") == 0
    listeners = [subscriber(daemon, 2 + i % 2) for i in range(6)]
    messages = [b"", b"\r\n\0", b"x" * 1024, *(b"%d" % i for i in range(50))]
    assert [call("PUBLISH", CHANNEL, message) for message in messages] == [6] * len(messages)
    for i, listener in enumerate(listeners):
        assert listener.stream.peek(1)[:1] == [b"*", b">"][i % 2]
        assert [listener.read() for _ in messages] == [[b"message", CHANNEL, m] for m in messages]
    assert [listeners[0]("PING"), listeners[1]("PING")] == [[b"pong", b""], b"PONG"]

    assert listeners[0]("UNSUBSCRIBE") == [b"unsubscribe", CHANNEL, 0]
    assert listeners[0]("UNSUBSCRIBE") == [b"unsubscribe", None, 0]
    assert listeners[1]("RESET") == b"RESET"
    assert listeners[2]("SUBSCRIBE", CHANNEL) == [b"subscribe", CHANNEL, 1]
    assert call("PUBLISH", CHANNEL, "last") == 4
    assert listeners[2].read()[2] == b"last"
    assert listeners[0]("PING") == listeners[1]("PING") == b"PONG"


def test_a_message_waits_for_the_end_of_a_reply(daemon, call):
    call("BF.ADD", "f", "k")
    listener = subscriber(daemon, 3)
    lookup = encode("FD.MEXISTS", "f", "WIDTH", 1, b"k" * 80_000)
    listener.socket.sendall(lookup[:40_000])
    for _ in range(20):
        call("PUBLISH", CHANNEL, "m")
    listener.socket.sendall(lookup[40_000:])
    replies = [listener.read() for _ in range(21)]
    replies.remove(b"\xff" * 10_000)
    assert replies == [[b"message", CHANNEL, b"m"]] * 20


def test_a_subscriber_that_does_not_read_misses_messages_and_holds_no_memory(daemon, call):
    listener = subscriber(daemon)
    listener.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    n_messages = 10_000
    for first in range(0, n_messages, 20):
        numbers = range(first, first + 20)
        call.socket.sendall(b"".join(encode("PUBLISH", CHANNEL, b"%1024d" % i) for i in numbers))
        assert [call.read() for _ in numbers] == [1] * 20
    assert int(call.info()["mem_clients_normal"]) < 200_000
    received = [-1]
    while received[-1] < n_messages - 1:
        received.append(int(listener.read()[2]))
    assert received == sorted(set(received)) and len(received) < n_messages


def test_other_channels_and_long_messages_are_refused(call):
    for command in (["SUBSCRIBE", "news"], ["UNSUBSCRIBE", "news"], ["PUBLISH", "news", "m"]):
        with pytest.raises(ReplyError, match="only channel"):
            call(*command)
    with pytest.raises(ReplyError, match="at most 1024"):
        call("PUBLISH", CHANNEL, "x" * 1025)


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py_can_listen(daemon, call, protocol):
    with redis.Redis(port=daemon.port, protocol=protocol).pubsub() as listener:
        listener.subscribe(CHANNEL)
        assert listener.get_message(timeout=TIMEOUT_S)["type"] == "subscribe"
        call("PUBLISH", CHANNEL, "m")
        assert listener.get_message(timeout=TIMEOUT_S)["data"] == b"m"


def test_clients_are_killed_by_type_inside_a_transaction(daemon, call):
    listeners, other = [subscriber(daemon), subscriber(daemon)], daemon.connect()
    other("PING")
    assert call("CLIENT", "LIST", "TYPE", "pubsub").count(b"flags=P") == 2
    call("MULTI")
    for command in ("CONFIG REWRITE", "CLIENT KILL TYPE normal", "CLIENT KILL TYPE pubsub"):
        assert call(*command.split()) == b"QUEUED"
    assert call("EXEC") == [b"OK", 1, 2]
    for killed in (*listeners, other):
        with pytest.raises(ConnectionError):
            killed.read()
