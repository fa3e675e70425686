"""No client freezes the others. Each test keeps one busy for good, and checks who is served."""

import os
import resource
import select
import subprocess
import time

import pytest
from faults import SmallDisk
from harness import FILTERD, TIMEOUT_S, Connection, encode


def has_reply(client):
    return bool(select.select([client.socket], [], [], 0)[0])


def carry_on(bystander):
    """Lookups on the loop, streamed and on a worker."""
    for _ in range(50):
        assert bystander("BF.EXISTS", "mine", "oak") == 1
    keys = b"oak" * 400_000
    assert bystander("FD.MEXISTS", "mine", "WIDTH", 3, keys) == b"\xff" * 50_000
    group = (0).to_bytes(4, "little") + (400_000).to_bytes(4, "little")
    assert bystander("FD.MEXISTS", "mine", "GROUPS", group, "WIDTH", 3, keys) == group[4:]


def send_transaction(client, commands):
    client.socket.sendall(b"".join(encode(*each) for each in [["MULTI"], *commands]))
    assert [client.read() for _ in range(len(commands) + 1)][-1] == b"QUEUED"
    client.send("EXEC")


def send_until_held_up(client, bystander, *command):
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        client.send(*command)
        carry_on(bystander)
        if not has_reply(client):
            return
        client.read()
    pytest.fail("it was never held up")


@pytest.fixture
def crowded(serve, tmp_path):
    """One event loop for all, and a bystander on it."""
    disk = SmallDisk(tmp_path)
    options = ["--data-dir", disk.root, "--engine", "cpu", "--threads", 1, "--metrics-port", 0]
    daemon = serve(*options, env=disk.environment())
    bystander = daemon.connect()
    bystander("BF.ADD", "mine", "oak")
    yield daemon, bystander, disk
    daemon.kill()


def test_listing_in_a_transaction_holds_up_nobody(crowded):
    daemon, bystander, _ = crowded
    for i in range(100):
        bystander("BF.ADD", f"{i}".ljust(20_000, "a"), "x")
    listers = [daemon.connect() for _ in range(min(os.cpu_count(), 64) + 1)]
    listings = [["KEYS", "*" + "a" * 1000 + "b"]] * 1000
    for lister in listers:
        send_transaction(lister, [["BF.EXISTS", "mine", "oak"], *listings])
    for i in range(5):
        carry_on(bystander)
        assert bystander("BF.ADD", "mine", i) == 1
        assert bystander("BF.RESERVE", f"new{i}", 0.01, 100) == b"OK"
        assert bystander("DEL", f"new{i}") == 1
        assert bystander("KEYS", "m*") == [b"mine"]
    assert not any(map(has_reply, listers))


def test_a_reading_transaction_answers_in_order_from_one_moment(call):
    call("BF.ADD", "a", "oak")
    call("CF.ADD", "c", "ash")
    commands = [
        ["KEYS", "a*"],
        ["BF.MEXISTS", "a", "oak", "elm"],
        ["ECHO", "between"],
        ["SCAN", 0, "TYPE", "MBbloomCF"],
        ["CF.COUNT", "c", "ash"],
        ["DBSIZE"],
    ]
    send_transaction(call, commands)
    assert call.read() == [[b"a"], [1, 0], b"between", [b"0", [b"c"]], 1, 2]


@pytest.mark.parametrize("changes_names", [False, True])
def test_a_long_transaction_holds_up_only_its_own_filters(crowded, changes_names):
    daemon, bystander, _ = crowded
    for name in ("from", "into"):
        bystander("FD.RESERVE", name, "BLOOM", "CAPACITY", "2e7", "ERROR", 0.01)
    holder, streamer = daemon.connect(), daemon.connect()
    request = encode("FD.MEXISTS", "into", "WIDTH", 8, bytes(800_000))
    streamer.socket.sendall(request[:50_000])
    merges = [["FD.MERGE", "into", "from"]] * 50_000
    send_transaction(holder, [["PERSIST", "into"]] * changes_names + merges)

    waiting = [daemon.connect() for _ in range(3 * os.cpu_count() + 8)]
    send_until_held_up(waiting[0], bystander, "BF.EXISTS", "into", "x")
    streamer.socket.sendall(request[50_000:100_000])
    commands = [["BF.ADD", "into", "x"], ["FD.INFO", "into"], ["BF.MEXISTS", "into", "x", "y"]]
    for i, client in enumerate(waiting[1:]):
        client.send(*commands[i % len(commands)])
    scraper = Connection(int(daemon.wait_for_log(r"metrics at http://\S+:(\d+)/")[1]))
    scraper.socket.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
    dropper, both = daemon.connect(), daemon.connect()
    dropper.send("DEL", "into")
    send_transaction(both, [["BF.ADD", "mine", "x"], ["BF.ADD", "into", "x"]])

    for i in range(5):
        carry_on(bystander)
        assert bystander("BF.ADD", "mine", i) == 1
        assert bystander("EXISTS", "mine", "nothing") == 1
        if not changes_names:
            assert bystander("BF.ADD", f"new{i}", "x") == 1
    assert not any(map(has_reply, [holder, dropper, both, *waiting]))
    scraper.close()


def test_a_stream_goes_on_when_the_transaction_that_held_it_up_ends(daemon):
    holder, streamer = daemon.connect(), daemon.connect()
    for name in ("from", "into"):
        holder("FD.RESERVE", name, "BLOOM", "CAPACITY", "1e6", "ERROR", 0.01)
    holder("BF.ADD", "into", "12345678")
    request = encode("FD.MEXISTS", "into", "WIDTH", 8, b"12345678" * 40_000)
    for at in range(0, len(request), 20_000):
        send_transaction(holder, [["FD.MERGE", "into", "from"]] * 20)
        streamer.socket.sendall(request[at : at + 20_000])
        assert len(holder.read()) == 20
    assert streamer.read() == b"\xff" * 5000


def test_a_stalled_disk_holds_up_no_lookup(crowded):
    daemon, bystander, disk = crowded
    bystander("FD.RESERVE", "big", "BLOOM", "CAPACITY", "1e7", "ERROR", 0.01)
    writers = [daemon.connect() for _ in range(300)]
    with disk.stalled():
        for writer in writers:
            writer.send("FD.MADD", "big", "WIDTH", 8, os.urandom(8 * 23_000))
            assert bystander("BF.EXISTS", "mine", "oak") == 1
        daemon.wait_for_log("fault: stalled")
        carry_on(bystander)
        assert "total_commands_processed" in bystander.info()
        assert not any(map(has_reply, writers))
    assert all(len(writer.read()) == 23_000 // 8 for writer in writers)


def test_too_few_threads_stop_the_start_and_never_a_command(serve, tmp_path):
    """Each thread takes a stack, so a limit on address space stands in for one on processes."""

    def limited_to(n_stacks):
        def limit():
            resource.setrlimit(resource.RLIMIT_STACK, (2**30, 2**30))
            resource.setrlimit(resource.RLIMIT_AS, ((2 * n_stacks + 1) * 2**29,) * 2)
            os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])

        return limit

    if b"san.so" in subprocess.check_output(["ldd", FILTERD]):
        pytest.skip("a sanitizer needs terabytes of address space")
    outcomes = []
    for n_stacks in range(4, 16):
        options = ["--data-dir", tmp_path / "data", "--engine", "cpu"]
        try:
            daemon = serve(*options, preexec_fn=limited_to(n_stacks))
        except AssertionError as refusal:
            outcomes.append("refused" if "thread" in str(refusal) else refusal)
            continue
        outcomes.append(daemon.connect()("KEYS", "*"))
        assert daemon.stop() == 0
    assert outcomes[0] == "refused" and outcomes[-1] == []
    assert all(outcome in ("refused", []) for outcome in outcomes)
