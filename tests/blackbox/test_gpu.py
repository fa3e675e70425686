"""The daemon on the stand-in card: each placement, and each way that the card can fail."""

import os
import random
import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import FILTERD_STANDIN, TIMEOUT_S, ReplyError, run

N_MEMBERS = 20_000


def keys(first, count):
    return "WIDTH", 8, struct.pack(f"<{count}Q", *range(first, first + count))


# Every 16th key is a member.
SPARSE = "WIDTH", 8, b"".join(struct.pack("<Q", i << 32 if i % 16 else i) for i in range(N_MEMBERS))


def ones(bitmap):
    return int.from_bytes(bitmap, "little").bit_count()


def reserve(client, kind="BLOOM", error=1e-3, name="f", capacity=N_MEMBERS + 400):
    client("FD.RESERVE", name, kind, "CAPACITY", capacity, "ERROR", error)
    client("FD.MADD", name, *keys(0, N_MEMBERS))


def wait_for_placement(client, placement, name="f"):
    deadline = time.monotonic() + TIMEOUT_S
    while (info := client.fields("FD.INFO", name))["placement"] != placement.encode():
        assert time.monotonic() < deadline, info
        time.sleep(0.002)
    return info


def ask_the_card(client, name="f"):
    """Half members and half not, asked until the card is the one to answer."""
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        before = client.info()["keys_cpu"]
        reply = client("FD.MEXISTS", name, *keys(0, 2 * N_MEMBERS))
        if client.info()["keys_cpu"] == before:
            return reply
        assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("kind", "error", "options", "placement"),
    [
        ("BLOOM", 1e-2, [], "mirror"),
        ("CUCKOO", 1e-3, ["--memory", "managed"], "managed"),
        ("BLOOM", 1e-4, ["--memory", "pinned"], "pinned"),
        ("BLOOM", 1e-3, ["--gpu-memory", "30KiB"], "sieve"),
        ("CUCKOO", 1e-6, ["--gpu-memory", "30KiB", "--memory", "managed"], "sieve"),
    ],
)
def test_every_placement_gives_the_cpus_bits(on_card, daemon, kind, error, options, placement):
    served = on_card(*options)
    card, cpu = served.connect(), daemon.connect()
    for client in (card, cpu):
        reserve(client, kind, error)
    assert (wait_for_placement(card, placement)["card_bytes"] > 0) == (placement != "pinned")
    assert ("gets a sieve" in served.log()) == (placement == "sieve")
    assert ask_the_card(card) == cpu("FD.MEXISTS", "f", *keys(0, 2 * N_MEMBERS))

    for client in (card, cpu):
        if kind == "CUCKOO":
            client("FD.MDEL", "f", *keys(0, 500))
        client("FD.MADD", "f", *keys(N_MEMBERS, 400))
    assert ask_the_card(card) == cpu("FD.MEXISTS", "f", *keys(0, 2 * N_MEMBERS))


@pytest.mark.parametrize(("kind", "error"), [("BLOOM", 1e-6), ("CUCKOO", 1e-3), ("CUCKOO", 1e-6)])
def test_a_sieve_confirms_sparse_members(on_card, daemon, kind, error):
    """So few pass that the card lists them, with clues."""
    served, cpu = on_card("--gpu-memory", "30KiB").connect(), daemon.connect()
    for client in (served, cpu):
        reserve(client, kind, error)
    wait_for_placement(served, "sieve")
    ask_the_card(served)
    assert served("FD.MEXISTS", "f", *SPARSE) == cpu("FD.MEXISTS", "f", *SPARSE)


def test_a_member_that_moves_while_the_card_looks_is_still_found(on_card, tmp_path):
    """The card names the bucket that it saw the key in, and adds then push keys about."""
    daemon = on_card("--gpu-memory", "30KiB", stall_file=tmp_path / "stall")
    reader, writer = daemon.connect(), daemon.connect()
    reserve(writer, "CUCKOO", 1e-6, capacity=N_MEMBERS + 2000)
    wait_for_placement(reader, "sieve")
    ask_the_card(reader)
    (tmp_path / "stall").touch()
    reader.send("FD.MEXISTS", "f", *SPARSE)
    deadline = time.monotonic() + TIMEOUT_S
    while not (tmp_path / "stall.seen").exists():
        assert time.monotonic() < deadline
    writer("FD.MADD", "f", *keys(N_MEMBERS, 2000))
    (tmp_path / "stall").unlink()
    assert all(byte & 1 for byte in reader.read()[::2])


def test_lookups_go_on_while_filters_come_and_go(on_card):
    daemon = on_card(card_bytes=110_000)
    client, reader = daemon.connect(), daemon.connect()
    reserve(client, "CUCKOO", 1e-6)
    over = False

    def read():
        while not over:
            assert ones(reader("FD.MEXISTS", "f", *keys(0, N_MEMBERS))) == N_MEMBERS

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            for _ in range(5):
                wait_for_placement(client, "mirror")
                reserve(client, "CUCKOO", 1e-6, name="rival")
                wait_for_placement(client, "sieve")
                client("DEL", "rival")
        finally:
            over = True
        reading.result()

    reserve(client, name="huge", capacity=1_000_000)
    daemon.wait_for_log("the CPU serves it")
    assert ones(client("FD.MEXISTS", "huge", *keys(0, N_MEMBERS))) == N_MEMBERS
    assert client.info()["gpu_state"] == "ok"


def test_the_log_gives_the_whole_size_of_a_partly_managed_filter(on_card):
    daemon = on_card("--memory", "managed", "--gpu-memory", "80KiB")
    client = daemon.connect()
    client("BF.RESERVE", "f", 1e-3, N_MEMBERS, "EXPANSION", 1)
    client("FD.MADD", "f", *keys(0, N_MEMBERS + 1000))
    assert float(daemon.wait_for_log(r"a filter of (\S+) KiB does not fit")[1]) > 80


class Ledger:
    """A filter, and the runs of keys that it has accepted and must still hold."""

    def __init__(self, client, name, kind, capacity, *options):
        self.name, self.runs, self.is_cuckoo = name, [], kind == "CUCKOO"
        self.shape = [kind, "CAPACITY", capacity, "ERROR", 1e-6, *options]
        self.mergeable = "NONSCALING" in options
        self.keeps_s = 0.5 if "WINDOW" in options else float("inf")
        client("FD.RESERVE", name, *self.shape)

    def write(self, client, chance, first):
        count = chance.choice([1, 300, 20_000 if self.mergeable else 3000])
        until = time.monotonic() + self.keeps_s
        if self.mergeable and chance.random() < 0.1:
            client("FD.RESERVE", first, *self.shape)
            client("FD.MADD", first, *keys(first, count))
            client("FD.MERGE", self.name, first)
            client("DEL", first)
        else:
            client("FD.MADD", self.name, *keys(first, count))
        if self.is_cuckoo and chance.random() < 0.5:
            client("FD.MDEL", self.name, *keys(first, count))
        else:
            self.runs.append((first, count, until))
            self.check(client, self.runs[-1])

    def check(self, client, run):
        first, count, until = run
        n_found = ones(client("FD.MEXISTS", self.name, *keys(first, count)))
        assert n_found == count or time.monotonic() > until, (self.name, run)


@pytest.mark.parametrize(
    ("memory", "card"), [("mirror", 64), ("mirror", 5), ("managed", 12), ("pinned", 1)]
)
def test_no_accepted_key_is_absent_under_mixed_writes(on_card, memory, card):
    """Adds that run in parallel, merges, deletes, growth, a window, and rivals for the card."""
    daemon = on_card("--memory", memory, "--gpu-memory", f"{card}MiB")
    client = daemon.connect()
    n_rounds = int(os.environ.get("FILTERD_GPU_ROUNDS", 20))
    ledgers = [
        Ledger(client, "fixed", "BLOOM", n_rounds * 20_000, "NONSCALING"),
        Ledger(client, "bloom", "BLOOM", 500),
        Ledger(client, "cuckoo", "CUCKOO", 500),
        Ledger(client, "window", "BLOOM", 5000, "WINDOW", 1),
    ]

    def work(seed):
        # The checks draw apart, so that timing cannot change how many keys are written.
        own, chance, pick = daemon.connect(), random.Random(seed), random.Random(seed).choice
        for step in range(n_rounds):
            ledger = chance.choice([ledgers[0], *ledgers])
            ledger.write(own, chance, seed << 40 | step << 20)
            for other in ledgers:
                if other.runs:
                    other.check(own, pick(other.runs))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, range(4)))
    assert client.info()["gpu_state"] == "ok"
    assert int(client.info()["keys_gpu"]) > 0
    assert daemon.stop() == 0, daemon.log()


@pytest.mark.parametrize("memory", ["mirror", "pinned"])
def test_after_a_fault_the_cpu_goes_on(on_card, tmp_path, memory):
    daemon = on_card("--memory", memory, fault_file=tmp_path / "fault")
    client = daemon.connect()
    reserve(client)
    expected = ask_the_card(client)

    for index in range(20):
        client.send("FD.MEXISTS", "f", *keys(0, 2 * N_MEMBERS))
        if index == 10:
            (tmp_path / "fault").touch()
    assert all(client.read() == expected for _ in range(20))
    assert client.info()["gpu_state"] == "faulted"
    assert "illegal memory access" in client.info()["gpu_fault"]
    assert daemon.log().count("the GPU failed") == 1

    reserve(client, name="later")
    assert client("FD.MEXISTS", "later", *keys(0, 2 * N_MEMBERS)) == expected
    assert client.fields("FD.INFO", "f")["placement"] == b"cpu"


def test_a_fault_with_managed_tables_ends_the_daemon_and_a_restart_has_every_key(on_card, tmp_path):
    options = ("--memory", "managed", "--data-dir", tmp_path / "data")
    daemon = on_card(*options, fault_file=tmp_path / "fault")
    client = daemon.connect()
    reserve(client)
    wait_for_placement(client, "managed")
    ask_the_card(client)
    (tmp_path / "fault").touch()
    with pytest.raises((ReplyError, ConnectionError)):
        client("FD.MEXISTS", "f", *keys(0, N_MEMBERS))
    assert daemon.process.wait(TIMEOUT_S) == 1
    assert "managed tables may be lost" in daemon.log()
    assert ones(on_card(*options).connect()("FD.MEXISTS", "f", *keys(0, N_MEMBERS))) == N_MEMBERS


def page_faults_of_loops(daemon):
    stats = [path.read_text() for path in Path(f"/proc/{daemon.process.pid}").glob("task/*/stat")]
    counts = [int(stat.split()[9]) for stat in stats if "(filterd-loop)" in stat]
    assert counts
    return sum(counts)


def test_no_loop_zeroes_a_managed_table(on_card):
    """The margin is for a sanitizer, which touches pages of its own for each mapping."""
    daemon = on_card("--memory", "managed")
    client = daemon.connect()
    for command in ["FD.RESERVE f BLOOM CAPACITY 20000000 ERROR 1e-3", "FD.CLEAR f"]:
        before = page_faults_of_loops(daemon)
        client(*command.split())
        n_faults = page_faults_of_loops(daemon) - before
        assert n_faults < wait_for_placement(client, "managed")["card_bytes"] / 4096 / 2


@pytest.mark.parametrize(
    ("kind", "commands"),
    [
        ("BLOOM", ["BF.ADD f new"]),
        ("BLOOM", ["BF.MADD f new newer"]),
        ("BLOOM", ["BF.INSERT f ITEMS new"]),
        ("BLOOM", ["FD.MERGE f other"]),
        ("BLOOM", ["MULTI", "BF.ADD f new", "EXEC"]),
        ("CUCKOO", ["CF.ADD f new"]),
        ("CUCKOO", ["CF.DEL f old"]),
    ],
)
def test_no_loop_writes_to_a_page_that_the_card_shares(on_card, kind, commands):
    client = on_card("--memory", "managed", faultless="filterd-loop").connect()
    for name, key in [("f", "old"), ("other", "new")]:
        client("FD.RESERVE", name, kind, "CAPACITY", 1000, "ERROR", 1e-6, "NONSCALING")
        client("BF.ADD" if kind == "BLOOM" else "CF.ADD", name, key)
    wait_for_placement(client, "managed")
    exists = "BF.MEXISTS" if kind == "BLOOM" else "CF.MEXISTS"
    assert client(exists, "f", "old", "new") == [1, 0]
    for command in commands:
        client(*command.split())
    assert client(exists, "f", "old", "new") == ([0, 0] if "CF.DEL" in commands[0] else [1, 1])


def test_a_table_over_half_the_card_is_managed_again_after_clear(on_card):
    client = on_card("--memory", "managed", "--gpu-memory", "50KiB").connect()
    reserve(client)
    for _ in range(3):
        assert wait_for_placement(client, "managed")["card_bytes"] > 25 * 1024
        client("FD.CLEAR", "f")


def test_a_table_over_half_the_card_is_managed_again_after_sighup(on_card, tmp_path):
    def build(key):
        run("build", "--capacity", N_MEMBERS, "--error", 1e-3, "-o", path, stdin=key.encode())

    path = tmp_path / "f.flt"
    build("old")
    daemon = on_card("--memory", "managed", "--gpu-memory", "50KiB", "--load", f"f={path}")
    client = daemon.connect()
    assert wait_for_placement(client, "managed")["card_bytes"] > 25 * 1024
    path.unlink()
    build("new")
    daemon.process.send_signal(signal.SIGHUP)
    deadline = time.monotonic() + TIMEOUT_S
    while not client("BF.EXISTS", "f", "new"):
        assert time.monotonic() < deadline
    wait_for_placement(client, "managed")


def test_without_a_driver(serve, tmp_path):
    env = {"STANDIN_NO_DRIVER": "1"}
    options = ["serve", "--port", 0, "--data-dir", tmp_path / "unused", "--engine", "gpu"]
    refused = run(*options, binary=FILTERD_STANDIN, env=env, status=None)
    assert refused.returncode > 0
    assert b"no NVIDIA driver" in refused.stderr

    daemon = serve(binary=FILTERD_STANDIN, env=env)
    assert daemon.log().count("no NVIDIA driver") == 1
    client = daemon.connect()
    reserve(client)
    assert ones(client("FD.MEXISTS", "f", *keys(0, N_MEMBERS))) == N_MEMBERS
