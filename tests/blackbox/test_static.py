"""Static filters: built from files, served in every way, and never written."""

import itertools
import json
import os
import random
import re
import struct
from pathlib import Path

import pytest
import xxhash
from cli_support import build, count, info, lines, sha1s
from harness import ReplyError, run
from nodes import Node, eventually, tables
from test_gpu import N_MEMBERS, ask_the_card, keys, wait_for_placement

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v2-static"
STATIC = ("--kind", "static")
WHY = "a static filter takes no adds"


def ints(path, numbers, *args):
    return build(path, numbers, *STATIC, "--keys", "int", *args)


def crowded(n_keys):
    """Integers whose digests all lie in the first half."""
    numbers = itertools.count()
    picked = (n for n in numbers if xxhash.xxh3_64_intdigest(struct.pack("<Q", n)) < 1 << 63)
    return list(itertools.islice(picked, n_keys))


def test_fixtures_give_the_same_answers():
    """They hold 100 texts at 1e-9, and crowded(60_000) at 0.2."""
    assert count(FIXTURES / "text.flt", stdin=lines(range(100))) == 100
    assert count(FIXTURES / "text.flt", stdin=lines(range(100, 9999))) == 0
    assert count(FIXTURES / "shuffled.flt", stdin=lines(crowded(60_000))) == 60_000
    assert count(FIXTURES / "shuffled.flt", stdin=lines(range(-10_000, 0))) == 1876


@pytest.mark.parametrize("n_keys", [0, 1, 3000])
@pytest.mark.parametrize("key_type", ["text", "hex", "words:3", "kmers:21"])
def test_every_key_type_builds_with_repeats(tmp_path, key_type, n_keys):
    rng = random.Random(n_keys)
    members = {
        "words:3": [f"a {i} b" for i in range(n_keys + 200)],
        "kmers:21": [">r\n" + "".join(rng.choices("ACGT", k=21)) for _ in range(n_keys + 200)],
    }.get(key_type, sha1s(0, n_keys + 200))
    members, others = members[:n_keys], members[n_keys:]
    path = build(tmp_path / "f.flt", members * 3, *STATIC, "--keys", key_type, "--error", 1e-9)
    assert [info(path)[name] for name in ("kind", "keys")] == ["static", n_keys]
    assert count(path, stdin=lines(members + others)) == n_keys


def test_a_spooled_build_is_as_planned_whatever_the_threads(tmp_path):
    n_keys = 2_200_000
    (tmp_path / "keys").write_text("\n".join(map(str, range(n_keys))) + "\n5\n6" * 1000)
    built = []
    for n_threads in ("1", "3"):
        args = ["build", tmp_path / "keys", "-o", tmp_path / "f.flt", *STATIC, "--keys", "int"]
        run(*args, env={**os.environ, "OMP_NUM_THREADS": n_threads})
        built.append((tmp_path / "f.flt").read_bytes())
    assert built[0] == built[1]
    assert count(tmp_path / "f.flt", tmp_path / "keys") == n_keys + 2000
    plan = json.loads(run("plan", *STATIC, "--capacity", n_keys, "--json").stdout)
    assert plan["host_bytes"] == info(tmp_path / "f.flt")["table_bytes"] < 11.2 * n_keys / 8


@pytest.mark.parametrize(
    ("options", "placement"),
    [
        ([], "mirror"),
        (["--memory", "managed"], "managed"),
        (["--memory", "pinned"], "pinned"),
        (["--gpu-memory", "22KiB"], "sieve"),
    ],
)
def test_every_placement_gives_the_cpus_bits(on_card, serve, tmp_path, options, placement):
    load = ["--load", f"f={ints(tmp_path / 'f.flt', range(N_MEMBERS), '--error', 1e-6)}"]
    card, cpu = on_card(*load, *options).connect(), serve(*load, "--engine", "cpu").connect()
    wait_for_placement(card, placement)
    assert ask_the_card(card) == cpu("FD.MEXISTS", "f", *keys(0, 2 * N_MEMBERS))
    assert ask_the_card(card).startswith(b"\xff" * (N_MEMBERS // 8))
    assert card.fields("FD.INFO", "f")["kind"] == b"static"


def test_it_is_pushed_replicated_backed_up_and_pulled(serve, tmp_path):
    path = ints(tmp_path / "f.flt", range(5000), "--error", 1e-9)
    primary, replica = Node(serve, tmp_path / "primary"), Node(serve, tmp_path / "replica")
    run("push", "--server", primary.address, "early", path)
    replica.follow(primary)
    replica.await_step()
    run("push", "--server", primary.address, "late", path)
    eventually(lambda: tables(replica) == tables(primary))
    primary.restart()
    run("backup", "--server", primary.address, tmp_path / "backup")
    for node in (primary, Node(serve, tmp_path / "backup")):
        assert node("BF.MEXISTS", "late", 0, 4999, 5000) == [1, 1, 0]
        assert node("TYPE", "late") == b"static"
        run("pull", "--server", node.address, "early", "-o", tmp_path / "pulled.flt")
        assert (tmp_path / "pulled.flt").read_bytes() == path.read_bytes()


def test_every_write_is_refused_and_says_why(daemon, call, tmp_path):
    path = build(tmp_path / "f.flt", ["a b c"], *STATIC)
    run("push", "--server", daemon.address, "f", path)
    call("BF.ADD", "bloom", "x")
    before = tables(call), path.read_bytes()
    commands = """BF.ADD f x; BF.MADD f x y; BF.INSERT f ITEMS x; BF.RESERVE f 0.1 10; CF.ADD f x;
        CF.ADDNX f x; CF.INSERT f ITEMS x; CF.DEL f x; FD.MADD f WIDTH 1 x; FD.MDEL f WIDTH 1 x;
        FD.CLEAR f; FD.MERGE f bloom; FD.MERGE bloom f; FD.RESERVE g STATIC CAPACITY 9 ERROR 0.1"""
    for command in commands.split(";"):
        with pytest.raises(ReplyError, match=f"^WRONGTYPE .*({WHY}|not static|not a cuckoo)"):
            call(*command.split())

    words = build(tmp_path / "words.flt", ["a b c"], *STATIC, "--keys", "words:3")
    run("push", "--server", daemon.address, "words", words)
    (tmp_path / "in.jsonl").write_text('{"text": "a b c"}\n{"text": "d e f"}\n')
    dedup = ["dedup", tmp_path / "in.jsonl", "-o", tmp_path / "out", "--ngram", 3]
    for args, why in [
        (["add", "--filter", path], f"nothing was added.*{WHY}"),
        (["add", "--server", daemon.address, "f"], f"were not added.*{WHY}"),
        (["merge", path, path, "-o", path], "not static filters"),
        (["build", *STATIC, "--capacity", 9, "-o", path], f"--capacity.*{WHY}"),
        (["plan", *STATIC, "--capacity", 9, "--growing"], WHY),
        ([*dedup, "--filter", words], WHY),
        ([*dedup, "--server", daemon.address, "--name", "words"], WHY),
    ]:
        done = run(*args, stdin=b"x\n", status=None)
        assert done.returncode > 0 and re.search(why, done.stderr.decode()), done.stderr
    call("DEL", "words")
    assert (tables(call), path.read_bytes()) == before
    run(*dedup, "--filter", words, "--read-only")
    assert (tmp_path / "out/in.jsonl").read_text() == '{"text": "d e f"}\n'
