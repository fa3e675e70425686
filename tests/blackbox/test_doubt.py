"""Where "absent" could be wrong, the answer is "present" or an error."""

import time

import pytest
from fake_clock import FakeClock
from faults import preload
from harness import TIMEOUT_S, ReplyError, run

DAY_S = 86400


def wait_until(holds):
    deadline = time.monotonic() + TIMEOUT_S
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_a_mistyped_name_is_an_error_where_nothing_can_be_created(serve, tmp_path):
    run("build", "-o", tmp_path / "words.flt", stdin=b"oak\n")
    call = serve("--load", f"words={tmp_path / 'words.flt'}", "--engine", "cpu").connect()
    assert call("BF.MEXISTS", "words", "oak", "elm") == [1, 0]
    for command in ("BF.EXISTS", "BF.MEXISTS", "CF.EXISTS", "CF.MEXISTS", "CF.COUNT"):
        with pytest.raises(ReplyError, match="no such filter 'wrods'"):
            call(command, "wrods", "oak")
    assert call("EXISTS", "wrods") == 0


@pytest.mark.parametrize(
    "removal",
    ["DEL f", "FD.CLEAR f", "RENAME f g", "RENAME other f", "FLUSHALL", "CF.DEL f oak"],
)
def test_a_removal_that_the_disk_failed_to_take_never_reads_as_absent(serve, tmp_path, removal):
    root, broken = tmp_path.resolve() / "data", tmp_path / "broken"
    options = ["--data-dir", root, "--engine", "cpu"]
    daemon = serve(*options, env=preload("fail_file", root=root, broken_if=broken))
    call = daemon.connect()
    for name, key in [("f", "oak"), ("other", "ash"), ("spared", "elm")]:
        call("CF.ADD", name, key)
    broken.touch()
    with pytest.raises(ReplyError, match="Input/output error"):
        call(*removal.split())
    for lookup in (["CF.EXISTS", "f"], ["CF.COUNT", "f"], ["FD.MEXISTS", "f", "WIDTH", 3]):
        with pytest.raises(ReplyError):
            call(*lookup, "oak")
    if removal != "FLUSHALL":
        assert call("CF.MEXISTS", "spared", "elm", "oak") == [1, 0]
    daemon.kill()
    assert serve(*options).connect()("CF.EXISTS", "f", "oak") == 1


class Expiring:
    """A filter with a day to live, on a clock that the test sets."""

    def __init__(self, serve, folder, *options):
        self.clock = FakeClock(folder)
        options = ["--data-dir", folder / "data", "--engine", "cpu", *options]
        self.start = lambda: serve(*options, env=self.clock.env())
        self.daemon = self.start()
        self.call = self.daemon.connect()
        self.call("BF.ADD", "f", "oak")
        self.call("EXPIRE", "f", DAY_S)

    def restart(self):
        assert self.daemon.stop() == 0
        self.daemon = self.start()
        self.call = self.daemon.connect()

    def let_maintenance_run(self):
        n_expired = self.call.info()["expired_keys"]
        self.call("BF.ADD", "brief", "x")
        self.call("PEXPIRE", "brief", 5)
        wait_until(lambda: self.call.info()["expired_keys"] != n_expired)


def test_a_step_of_the_clock_expires_no_filter(serve, tmp_path):
    it = Expiring(serve, tmp_path)
    it.clock.set_error(30 * DAY_S)
    it.let_maintenance_run()
    assert it.call("BF.EXISTS", "f", "oak") == 1
    it.clock.set_error(0)
    it.clock.skip(DAY_S + 1)
    assert it.call("BF.EXISTS", "f", "oak") == 0


def test_an_expiry_set_by_a_slow_clock_takes_no_later_key_early(serve, tmp_path):
    it = Expiring(serve, tmp_path)
    it.clock.set_error(-30 * DAY_S)
    it.call("EXPIRE", "f", DAY_S)
    it.clock.set_error(0)
    it.call("BF.ADD", "f", "elm")
    it.let_maintenance_run()
    it.restart()
    assert it.call("BF.MEXISTS", "f", "oak", "elm") == [1, 1]
    assert DAY_S - 600 < it.call("TTL", "f") <= DAY_S


def test_a_start_with_a_slow_clock_prolongs_no_filter(serve, tmp_path):
    it = Expiring(serve, tmp_path)
    it.clock.set_error(-30 * DAY_S)
    it.restart()
    it.clock.set_error(0)
    assert it.call("BF.EXISTS", "f", "oak") == 1
    it.clock.skip(DAY_S + 1)
    assert it.call("BF.EXISTS", "f", "oak") == 0


def test_a_start_with_a_fast_clock_only_hides_what_seems_expired(serve, tmp_path):
    it = Expiring(serve, tmp_path)
    it.clock.set_error(30 * DAY_S)
    for _ in range(2):
        it.restart()
        it.let_maintenance_run()
        assert [it.call("EXISTS", "f"), it.call("DBSIZE"), it.call("KEYS", "*")] == [0, 0, []]
        it.call("SAVE")
    it.clock.set_error(0)
    assert it.call("BF.EXISTS", "f", "oak") == 1
    it.restart()
    assert DAY_S - 600 < it.call("TTL", "f") <= DAY_S


@pytest.mark.parametrize("cause", ["name", "memory"])
def test_a_filter_that_a_fast_clock_cost_is_never_called_absent(serve, tmp_path, cause):
    it = Expiring(serve, tmp_path, "--max-memory", "16MiB")
    it.call("BF.ADD", "older", "ash")
    it.clock.set_error(30 * DAY_S)
    if cause == "memory":
        it.call("BF.RESERVE", "ballast", 0.01, 7_500_000)
    it.restart()
    if cause == "name":
        assert it.call("BF.MADD", "f", "elm") == [1]
    wait_until(lambda: it.call.info()["expired_keys"] == "1")
    assert it.call("BF.EXISTS", "f", "oak") == 0
    assert it.call("KEYS", "filterd:*") == []

    it.clock.set_error(0)
    for step in (it.restart, lambda: it.call("SAVE"), it.restart, lambda: None):
        with pytest.raises(ReplyError, match=r"^LOST the clock went back"):
            it.call("BF.EXISTS", "f", "oak")
        assert it.call("BF.MEXISTS", "older", "ash", "oak") == [1, 0]
        step()
    if cause == "name":
        it.clock.skip(DAY_S + 1)
    else:
        assert it.call("DEL", "filterd:expired-early") == 1
    assert it.call("BF.EXISTS", "f", "oak") == 0


def test_a_filter_that_expired_in_downtime_goes_once_its_time_was_seen_to_pass(serve, tmp_path):
    it = Expiring(serve, tmp_path)
    assert it.daemon.stop() == 0
    it.clock.skip(2 * DAY_S)
    it.restart()
    assert it.call("BF.EXISTS", "f", "oak") == 0
    it.clock.skip(DAY_S + 1)
    it.let_maintenance_run()
    wait_until(lambda: it.call.info()["used_memory"] == "0")
