"""Windows keep their keys under wrong clocks, and forget them wherever a filter is served."""

import pytest
from fake_clock import FakeClock
from harness import FILTERD, FILTERD_STANDIN, ReplyError, bits, run
from test_gpu import wait_for_placement

HOUR, DAY = 3600, 86400
MIB = 2**20


def keys(first, n_keys):
    return [f"key-{i}" for i in range(first, first + n_keys)]


def reserve(call, name, window, *options, capacity=20000):
    spec = ["CAPACITY", capacity, "ERROR", 1e-9, "WINDOW", window, *options]
    call("FD.RESERVE", name, "BLOOM", *spec)


def count(call, name, wanted):
    return sum(call("BF.MEXISTS", name, *wanted))


@pytest.fixture
def clock(tmp_path):
    return FakeClock(tmp_path)


@pytest.fixture
def start(serve, clock, tmp_path):
    """Stops the last daemon, and connects to a new one whose clock is off by `error`."""
    daemons = []

    def restart(*args, error=0, downtime=0, engine="cpu"):
        assert not daemons or daemons[-1].stop() == 0
        clock.skip(downtime)
        clock.set_error(error)
        options = {"env": clock.env(), "binary": FILTERD if engine == "cpu" else FILTERD_STANDIN}
        daemons.append(serve("--data-dir", tmp_path / "data", "--engine", engine, *args, **options))
        call = daemons[-1].connect()
        call.address = daemons[-1].address
        return call

    return restart


def test_keys_added_after_a_slow_clock_was_corrected_survive_a_restart(start, clock):
    call = start(error=-2 * HOUR)
    reserve(call, "w", HOUR)
    call("BF.ADD", "w", "first")
    clock.set_error(0)
    call("BF.MADD", "w", *keys(0, 10000))
    assert count(start(), "w", ["first", *keys(0, 10000)]) == 10001


@pytest.mark.parametrize("error", [-30 * DAY, 30 * DAY])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_start_with_a_wrong_clock_loses_nothing(start, clock, error, restarts):
    call = start()
    reserve(call, "w", 7 * DAY)
    for day in range(6):
        call("BF.MADD", "w", *keys(100 * day, 100))
        clock.skip(DAY)
    call = start(error=error)
    call("BF.ADD", "w", "meanwhile")
    call("SAVE")
    clock.set_error(0)
    call = start() if restarts else call
    assert count(call, "w", keys(0, 1000)) == 600
    clock.skip(9 * DAY)
    assert count(call, "w", ["meanwhile", *keys(0, 1000)]) == 0


def test_steps_while_running_change_nothing(start, clock):
    call = start()
    reserve(call, "w", HOUR)
    for n, error in enumerate([30 * DAY, -30 * DAY, 2 * HOUR, 0]):
        call("BF.ADD", "w", f"key-{n}")
        clock.set_error(error)
        clock.skip(HOUR / 5)
        assert count(call, "w", keys(0, 10)) == n + 1
    clock.skip(1.1 * HOUR)
    assert count(call, "w", keys(0, 10)) == 0


def test_downtime_counts_and_brief_runs_take_bounded_memory(start):
    reserve(start(), "w", HOUR)
    for day in range(13):
        call = start(downtime=DAY)
        assert call("BF.MADD", "w", "daily", f"key-{day}") == [1, 1]
        assert count(call, "w", keys(0, 20)) == 1
    info = call.fields("FD.INFO", "w")
    assert (info["keys"], info["layers"]) == (2, 10)


def test_the_card_answers_as_the_cpu_does(start, clock):
    def count_packed(call):
        n_keys = 20000
        packed = b"".join(b"%08d" % i for i in range(n_keys))
        return sum(bits(call("FD.MEXISTS", "w", "WIDTH", 8, packed), n_keys))

    def start_on_card(error):
        call = start("--max-memory", "6MiB", error=error, engine="gpu")
        wait_for_placement(call, "mirror", "w")
        return call

    call = start()
    reserve(call, "w", HOUR, capacity=2 * 10**6)
    call("BF.MADD", "w", *(f"{i:08}" for i in range(100)))
    call = start_on_card(DAY)
    assert count_packed(call) == 0
    clock.set_error(0)
    assert count_packed(call) == 100

    clock.set_error(DAY)
    call("BF.ADD", "w", "takes the room")
    assert count_packed(start_on_card(0)) == 20000


def test_files_and_their_copies_forget(start, serve, clock, tmp_path):
    call = start()
    reserve(call, "w", HOUR)
    call("BF.MADD", "w", *keys(0, 10))
    path, lines = tmp_path / "w.flt", "\n".join(keys(0, 10)).encode() + b"\n"
    run("pull", "--server", call.address, "w", "-o", path, env=clock.env())
    loaded = serve("--load", f"w={path}", "--engine", "cpu", env=clock.env()).connect()
    for name, expected in [("early", 10), ("late", 0)]:
        clock.skip(0.9 * HOUR)
        run("push", "--server", call.address, name, path, env=clock.env())
        found = run("query", path, stdin=lines, env=clock.env(), status=None).stdout
        assert found == (lines if expected else b"")
        assert count(loaded, "w", keys(0, 10)) == count(call, name, keys(0, 10)) == expected
        assert loaded.fields("FD.INFO", "w")["keys"] == expected


@pytest.mark.parametrize("restarts", [False, True])
def test_expired_layers_give_their_room_at_the_memory_limit(start, clock, restarts):
    limit = ("--max-memory", "6MiB")
    call = start(*limit)
    reserve(call, "w", HOUR, capacity=2 * 10**6)
    assert call.fields("FD.INFO", "w")["host_bytes"] > 3 * MIB
    for n in range(3):
        assert call("BF.ADD", "w", f"key-{n}") == 1
        assert count(call, "w", keys(0, 10)) == 1
        clock.skip(HOUR / 2)
        with pytest.raises(ReplyError, match="--max-memory"):
            call("BF.ADD", "w", "no room yet")
        assert count(call, "w", keys(0, 10)) == 1
        if restarts:
            call = start(*limit, downtime=2 * HOUR)
        else:
            clock.skip(2 * HOUR)


def test_expired_layers_give_their_room_to_another_filter(start, clock):
    limit = ("--max-memory", "11MiB")
    call = start(*limit)
    reserve(call, "idle", HOUR, capacity=2 * 10**6)
    call("BF.RESERVE", "grows", 1e-9, 100, "EXPANSION", 6000)
    for _ in range(2):
        call("BF.ADD", "idle", "key")
        clock.skip(HOUR / 2)
    assert isinstance(call("BF.MADD", "grows", *keys(0, 203))[-1], ReplyError)
    call = start(*limit, downtime=DAY)
    assert call("BF.MADD", "grows", *keys(97, 106)) == [0] * 3 + [1] * 103


@pytest.mark.parametrize("drop", [["DEL", "w"], ["FD.CLEAR", "w"], ["FLUSHALL"], None])
def test_a_reserve_looks_for_room_only_in_windows_that_still_exist(start, clock, drop):
    limit = ("--max-memory", "11MiB")
    call = start(*limit)
    reserve(call, "w", HOUR, capacity=2 * 10**6)
    for _ in range(2):
        call("BF.ADD", "w", "key")
        clock.skip(HOUR / 2)
    call = start(*limit, downtime=DAY)
    if drop:
        call(*drop)
    reserve(call, "fits", HOUR, capacity=2 * 10**6)
    with pytest.raises(ReplyError, match="--max-memory"):
        reserve(call, "too large", HOUR, capacity=10**7)


def test_norenew_counts_from_the_first_add(start, clock):
    call = start()
    reserve(call, "once", HOUR, "NORENEW")
    reserve(call, "renews", HOUR)
    answers = {"once": [], "renews": []}
    for _ in range(7):
        for name, seen in answers.items():
            seen.append(call("BF.ADD", name, "linked often"))
        call = start(downtime=0.45 * HOUR)
    assert answers == {"once": [1, 0, 0, 1, 0, 0, 1], "renews": [1, 0, 0, 0, 0, 0, 0]}
    call("FD.CLEAR", "once")
    assert [call.fields("FD.INFO", name)["window_norenew"] for name in answers] == [1, 0]
    with pytest.raises(ReplyError, match="NORENEW needs a window"):
        call("FD.RESERVE", "x", "BLOOM", "CAPACITY", 10, "ERROR", 0.1, "NORENEW")
