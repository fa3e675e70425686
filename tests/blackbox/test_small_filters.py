"""A filter for each user: what one costs, and that it is like any other once it grows."""

import re
from pathlib import Path

import pytest
from crash_model import packed
from harness import FILTERD_STANDIN
from nodes import Node, eventually, tables

N_FILTERS = 30_000


def resident_bytes(node):
    """None under a sanitizer, which has a heap of its own."""
    process = Path(f"/proc/{node.daemon.process.pid}")
    if not re.search("lib[at]san", (process / "maps").read_text()):
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1])


def for_each(node, numbers, *commands):
    for start in range(0, len(numbers), 500):
        lines = [
            command % number for number in numbers[start : start + 500] for command in commands
        ]
        node.call.socket.sendall("".join(line + "\r\n" for line in lines).encode())
        assert all(node.call.read() == 1 for _ in lines)


def add_users(node, numbers):
    for_each(node, numbers, "BF.ADD user:%d a", "BF.ADD user:%d b", "EXPIRE user:%d 3600")


@pytest.fixture
def primary(serve, tmp_path):
    return Node(serve, tmp_path / "a", "--engine", "auto", "--fsync", "no", binary=FILTERD_STANDIN)


@pytest.fixture
def replica(serve, tmp_path, primary):
    node = Node(serve, tmp_path / "b", "--fsync", "no", "--replicaof", primary.address)
    node.await_step()
    return node


def test_a_default_filter_takes_under_600_bytes_and_says_so(primary, replica):
    add_users(primary, range(4000))
    before = [resident_bytes(node) for node in (primary, replica)]
    n_more = N_FILTERS if before[0] else 100
    add_users(primary, range(4000, 4000 + n_more))
    usage = primary("MEMORY", "USAGE", "user:4000")
    used = int(primary.info("used_memory"))
    assert usage - 8 <= used / (4000 + n_more) <= usage + 8 < 600
    for node, size in zip((primary, replica), before, strict=True):
        assert int(node.info("used_memory")) == used
        if size:  # the log's buffers come and go
            assert abs(resident_bytes(node) - size - usage * n_more) < 4 * 2**20
    primary("SAVE")
    primary.restart()
    assert int(primary.info("used_memory")) == used


def test_a_replica_finds_those_that_stay_among_those_that_go(primary, replica):
    add_users(primary, range(600))
    for_each(primary, [n for n in range(600) if n % 7 > 1], "DEL user:%d")
    add_users(primary, range(600, 700))
    for_each(primary, [n for n in range(700) if n % 7 <= 1], "BF.ADD user:%d c")
    assert tables(replica) == tables(primary)


def test_one_that_grows_goes_to_the_card_and_gives_all_back(primary):
    primary("BF.ADD", "f", "first")
    assert primary.call.fields("FD.INFO", "f")["placement"] == b"cpu"
    primary("FD.MADD", "f", *packed(range(500_000)))
    eventually(lambda: primary.call.fields("FD.INFO", "f")["placement"] == b"mirror")
    assert primary("FD.MEXISTS", "f", *packed(range(500_000))) == b"\xff" * 62_500
    assert int(primary.info("used_memory")) == primary("MEMORY", "USAGE", "f")
    primary("DEL", "f")
    assert primary.info("used_memory") == "0"
