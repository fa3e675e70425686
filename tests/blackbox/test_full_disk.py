"""A full disk refuses a write before it changes anything, and takes it once there is space."""

import itertools
import random
import select
import time

import pytest
from crash_model import BLOOM, FAR_FUTURE_MS, holds_all, packed, reserve, transact
from fake_clock import FakeClock
from faults import SmallDisk
from harness import TIMEOUT_S, ReplyError, bits, encode

MIB = 1 << 20
FULL = "No space left on device"


@pytest.fixture
def disk(tmp_path):
    disk = SmallDisk(tmp_path)
    disk.resize(8 * MIB)
    return disk


@pytest.fixture
def start(serve, disk):
    def start(*args, **settings):
        env = disk.environment(**settings)
        return serve("--data-dir", disk.root, "--engine", "cpu", *args, env=env)

    return start


def eventually(action):
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        try:
            return action()
        except ReplyError as error:
            assert FULL in str(error) and time.monotonic() < deadline
            time.sleep(0.02)


def create(call, name, capacity, keys=(), spec=BLOOM):
    call(*reserve(name, spec, capacity), "KEYS", "int")
    call("FD.MADD", name, *packed(keys))


def use_up_the_room(call, name):
    """Adds until even one key is refused. Returns the keys that were taken, and those refused."""
    numbers, taken, refused = itertools.count(1 << 32), [], []
    for n_keys in (2000, 100, 1):
        while True:
            keys = list(itertools.islice(numbers, n_keys))
            try:
                call("FD.MADD", name, *packed(keys))
            except ReplyError as error:
                assert FULL in str(error)
                refused.append(keys[-1])
                break
            taken += keys
    return taken, refused


def holds_none(call, name, keys):
    return not any(bits(call("FD.MEXISTS", name, *packed(keys)), len(keys)))


def picture(call, names):
    def chunks(name):
        cursor, chunk = call("FD.DUMP", name, 0)
        while cursor:
            yield chunk[24:]  # past the version, which a restart changes
            cursor, chunk = call("FD.DUMP", name, cursor)

    return sorted(call("KEYS", "*")), [(call("PEXPIRETIME", n), [*chunks(n)]) for n in names]


@pytest.mark.parametrize("fsync", ["always", "no"])
def test_a_refused_write_changes_nothing_and_is_taken_once_there_is_space(start, disk, fsync):
    daemon = start("--fsync", fsync)
    call = daemon.connect()
    create(call, "bloom", 1000, range(100))
    create(call, "other", 1000, range(500, 600))
    create(call, "cuckoo", 1000, range(100), ("CUCKOO", "ERROR", 1e-6))
    create(call, "filler", 200_000)
    disk.resize(0)
    taken, refused = use_up_the_room(call, "filler")
    assert holds_all(call, "filler", taken) and holds_none(call, "filler", refused)
    with pytest.raises(ReplyError, match=FULL):
        for _ in range(1000):
            call("PEXPIREAT", "filler", FAR_FUTURE_MS)

    names = ["bloom", "other", "cuckoo"]
    before = picture(call, names)
    writes = [
        ("FD.MADD", "bloom", *packed([1000])),
        ("FD.MDEL", "cuckoo", *packed([1])),
        ("FD.MERGE", "bloom", "other"),
        ("BF.ADD", "new", "a"),
        ("PEXPIREAT", "bloom", FAR_FUTURE_MS),
        ("FD.CLEAR", "cuckoo"),
        ("RENAME", "other", "moved"),
    ]
    for write in writes:
        with pytest.raises(ReplyError, match=FULL):
            call(*write)
        with pytest.raises(ReplyError, match=FULL):
            transact(call, [write])
    assert picture(call, names) == before
    assert call.info()["disk_full"] == "1"

    disk.resize(8 * MIB)
    for write in writes:
        eventually(lambda write=write: call(*write))
    daemon.wait_for_log(r"(?s)is full: writes are refused.*has space again")
    names = ["bloom", "moved", "cuckoo", "filler"]
    after = picture(call, names)
    daemon.kill()
    assert picture(start().connect(), names) == after


def test_an_add_that_is_refused_leaves_no_new_filter(start, disk):
    call = start().connect()
    disk.resize(0)
    with pytest.raises(ReplyError, match=FULL):
        for name in itertools.count():
            call("BF.MADD", name, *range(90))
    assert call("EXISTS", name) == 0


def test_drops_have_a_reserve_and_past_it_are_refused_whole(start, disk):
    daemon = start()
    call = daemon.connect()
    names = [f"f{i}" for i in range(3000)]
    transact(call, [("BF.RESERVE", name, 0.1, 1) for name in names])
    create(call, "filler", 200_000, [7])
    disk.resize(0)
    use_up_the_room(call, "filler")
    with pytest.raises(ReplyError, match=FULL):
        while True:
            call("DEL", names[-1])
            names.pop()
    assert len(names) < 2500
    for removal in [("FLUSHALL",), ("DEL", "filler"), ("PEXPIREAT", "filler", 1)]:
        with pytest.raises(ReplyError, match=FULL):
            call(*removal)
    assert call("DBSIZE") == len(names) + 1 and holds_all(call, "filler", [7])
    daemon.kill()
    assert start().connect()("DBSIZE") == len(names) + 1


def test_a_merge_that_would_not_fit_does_not_begin(start, disk):
    call = start().connect()
    create(call, "from", 500_000, range(50_000))
    create(call, "into", 500_000)
    before = picture(call, ["into"])
    disk.resize(0)
    call("FD.MADD", "from", *packed(range(50_000, 90_000)))  # after which the log knows of it
    for merge in (call, lambda *command: transact(call, [command])):
        with pytest.raises(ReplyError, match=FULL):
            merge("FD.MERGE", "into", "from")
        assert picture(call, ["into"]) == before
    disk.resize(64 * MIB)
    eventually(lambda: call("FD.MERGE", "into", "from"))
    assert holds_all(call, "into", range(90_000))


@pytest.mark.parametrize("removal", [("DEL", "large"), ("FLUSHALL",)])
def test_a_drop_and_a_snapshot_free_a_disk_that_stays_full(start, disk, removal):
    disk.resize(16 * MIB)
    daemon = start()
    call = daemon.connect()
    create(call, "large", 700_000, range(100))
    call("SAVE")
    create(call, "filler", 300_000)
    disk.resize(sum(path.stat().st_size for path in disk.root.iterdir()) + 2 * MIB)
    taken, _ = use_up_the_room(call, "filler")
    call(*removal)
    eventually(lambda: call("SAVE"))
    eventually(lambda: call("BF.ADD", "new", "a"))
    daemon.kill()
    call = start().connect()
    assert call("EXISTS", "large") == 0 and call("BF.EXISTS", "new", "a") == 1
    assert removal == ("FLUSHALL",) or holds_all(call, "filler", taken)


def test_a_start_on_a_full_disk_takes_the_snapshot_that_frees_it(start, disk):
    daemon = start()
    call = daemon.connect()
    create(call, "large", 2_000_000)
    use_up_the_room(call, "large")
    call("DEL", "large")
    daemon.kill()
    call = start().connect()
    eventually(lambda: call("BF.ADD", "new", "a"))


def test_a_window_shrinks_on_a_full_disk_so_that_a_snapshot_may_fit(serve, disk, tmp_path):
    disk.resize(64 * MIB)
    clock = FakeClock(tmp_path)
    env = disk.environment("fake_clock", clock=clock.path)
    call = serve("--data-dir", disk.root, "--engine", "cpu", env=env).connect()
    create(call, "window", 1000, spec=("BLOOM", "ERROR", 1e-6, "WINDOW", 3600))
    transact(call, [("BF.RESERVE", name, 0.1, 1) for name in range(200)])
    with (disk.root / "junk").open("wb") as junk:  # a resize would shrink the reserve too
        junk.truncate(64 * MIB)
    use_up_the_room(call, "window")
    for name in range(1, 200):  # so that nothing but some of the reserve is left
        call("DEL", name)
    assert call("BF.INFO", "window", "FILTERS")[0] > 1
    clock.skip(7200)
    call("DEL", 0)  # wakes the thread that turns windows
    deadline = time.monotonic() + TIMEOUT_S
    while call("BF.INFO", "window", "FILTERS")[0] > 1:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_log_of_a_small_disk_is_cut_in_time(start, disk):
    disk.resize(4 * MIB)
    call = start().connect()
    for _ in range(25):
        eventually(lambda: call("DEL", "f"))
        eventually(lambda: call(*reserve("f", BLOOM, 30_000), "KEYS", "int"))
        eventually(lambda: call("FD.MADD", "f", *packed(range(30_000))))
    assert int(call.info()["rdb_saves"]) > 0


@pytest.mark.parametrize("failure", ["no_fallocate", "full_at_sync"])
def test_a_write_that_was_taken_waits_for_space(start, disk, failure):
    daemon = start(**{failure: 1})
    call, other = daemon.connect(), daemon.connect()
    create(call, "f", 10_000, [1])
    disk.resize(0)
    call.socket.sendall(encode("FD.MADD", "f", *packed(range(2, 2000))))
    daemon.wait_for_log("wait for space")
    for write in [("DEL", "f"), ("FD.MADD", "f", *packed([5000])), ("SAVE",)]:
        with pytest.raises(ReplyError, match=FULL):
            other(*write)
    assert holds_all(other, "f", [1]) and holds_none(other, "f", [5000])
    assert not select.select([call.socket], [], [], 0)[0]

    disk.resize(8 * MIB)
    assert all(bits(call.read(), 1998))
    eventually(lambda: call("FD.MADD", "f", *packed([5000])))
    daemon.kill()
    assert holds_all(start().connect(), "f", [*range(1, 2000), 5000])


def test_a_quota_refuses_writes_as_a_full_disk_does(start, disk):
    disk.resize(4 * MIB)
    call = start(hidden_size=1).connect()
    create(call, "f", 400_000)
    taken, refused = use_up_the_room(call, "f")
    assert taken and holds_all(call, "f", taken) and holds_none(call, "f", refused)
    disk.resize(64 * MIB)
    eventually(lambda: call("FD.MADD", "f", *packed(refused)))


def test_the_spools_of_vanished_readers_leave_the_log_its_room(start, disk):
    disk.resize(80 * MIB)
    call = start("--fsync", "no").connect()
    create(call, "f", 4_000_000)
    cursors = [call("FD.DUMP", "f", 0)[0] for _ in range(16)]
    for seed in range(80):
        call("FD.MADD", "f", "DIGESTS", random.Random(seed).randbytes(8 * 20_000))
    with pytest.raises(ReplyError, match="given up"):
        for cursor in cursors:
            call("FD.DUMP", "f", cursor)
