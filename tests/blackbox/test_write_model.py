"""Every write command from several clients at once, against exact sets, through restarts, wrong
clocks, a tight memory limit and a filling disk.

FILTERD_MODEL_ROUNDS makes a run longer, and FILTERD_MODEL_SEED makes another. The seed fixes the
faults and the clients' dice, but not how their requests interleave."""

import contextlib
import itertools
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from crash_model import SharedAdds
from exact_sets import Filter, Span, Spec
from fake_clock import FakeClock
from faults import SmallDisk
from harness import FILTERD, FILTERD_STANDIN, TIMEOUT_S, Daemon, ReplyError, encode, run
from write_client import Client
from write_steps import NO_MEMORY, NO_SPACE, PLANNERS, REFUSALS, Outcome

N_ROUNDS = int(os.environ.get("FILTERD_MODEL_ROUNDS", "12"))
SEED = int(os.environ.get("FILTERD_MODEL_SEED", "1"))
DISK_BYTES, DAY_S = 32 << 20, 86400
FLUSHES = ["FLUSHALL", "FLUSHDB"]
CLOCK_ERRORS_S = [-30 * DAY_S, -7200, -2, 2, 7200, 30 * DAY_S]
BALLAST = [f"ballast-{i}" for i in range(24)]
SHARED = {
    "shared-bloom": (Spec("bloom"), ["BLOOM"]),
    "shared-cuckoo": (Spec("cuckoo"), ["CUCKOO"]),
    "shared-window": (Spec("bloom", window_s=3600), ["BLOOM", "WINDOW", 3600]),
}
# These are the stand-in's kinds of memory: no card is used.
ON_CARD = [["--memory", "managed"], ["--memory", "pinned"], ["--gpu-memory", "512KiB"], []]


class World:
    """What surrounds the daemon. Clients read it while the test changes it."""

    def __init__(self, folder):
        self.clock, self.disk = FakeClock(folder), SmallDisk(folder)
        self.disk.resize(DISK_BYTES)
        self.clock_errors = [0]  # the last two may both be in force
        self.life = 0
        self.excuses = [NO_MEMORY]

    def step_clock(self, error_s):
        self.clock_errors.append(error_s)
        self.clock.set_error(error_s)
        self.clock_errors.append(error_s)

    def was_clock_ever_fast(self):
        return max(self.clock_errors) > 0

    def now(self):
        start = self.clock.true_time()
        return Span(start, start, self.life, [], max(0, len(self.clock_errors) - 2))

    def since(self, span):
        errors = self.clock_errors[span.n_clock_steps :]
        return replace(span, end=self.clock.true_time(), clock_errors=errors)

    def ask(self, connection, commands):
        start = self.now()
        connection.socket.sendall(b"".join(encode(*command) for command in commands))
        return [connection.read() for _ in commands], self.since(start)


def deck(rng, cards):
    """Deals every card before any comes again, so that a short run meets them all."""
    while True:
        yield from rng.sample(cards, len(cards))


def brief(value):
    if isinstance(value, list | tuple):
        more = f" and {len(value) - 24} more" * (len(value) > 24)
        return f"({' '.join(map(brief, value[:24]))}{more})"
    return f"<{len(value)} bytes>" if isinstance(value, bytes) and len(value) > 16 else str(value)


class Rounds:
    """In each round the clients write while a fault strikes, and then everything is audited."""

    def __init__(self, folder, binary):
        self.folder, self.binary, self.rng = folder, binary, random.Random(SEED)
        self.world = World(folder)
        self.clients = [Client(prefix, SEED, self.world) for prefix in "abcd"]
        self.same_keys = SharedAdds()
        self.endings = deck(self.rng, [*["pause", "kill", "stop"] * 3, "kill", *FLUSHES])
        self.shortages = deck(self.rng, [[], ["disk"], ["memory"], ["memory", "disk"], []])
        self.placements = deck(self.rng, ON_CARD)
        self.seen, self.events = Counter(), []
        self.progress = self.ending = self.is_ending = None
        self.start()

    def start(self):
        options = ["--data-dir", self.world.disk.root, "--threads", 2, "--max-memory", "2MiB"]
        options += ["--fsync", self.rng.choice(["always", "everysec", "no"])]
        options += ["--snapshot-log-size", self.rng.choice(["64KiB", "64MiB"]), "--engine"]
        options += ["cpu"] if self.binary == FILTERD else ["gpu", *next(self.placements)]
        self.events.append(options[6:])
        env = self.world.disk.environment("fake_clock", clock=self.world.clock.path)
        self.world.life += 1
        self.daemon = Daemon(self.folder, *options, binary=self.binary, env=env)
        self.call = self.daemon.connect()
        for client in self.clients:
            client.connection = self.daemon.connect()

    def close(self):
        self.daemon.kill()
        for connection in [self.call, *(client.connection for client in self.clients)]:
            connection.close()

    def try_write(self, *command):
        """The error, if it is refused, for which there must be a cause."""
        (reply,), span = self.world.ask(self.call, [command])
        return None if Outcome(reply, span, self.world.excuses).is_accepted() else str(reply)

    # ---- Faults ----

    def maybe_step_clock(self):
        if self.rng.random() < 0.4:
            is_wrong = self.world.clock_errors[-1] and self.rng.random() < 0.8
            self.world.step_clock(0 if is_wrong else self.rng.choice(CLOCK_ERRORS_S))
            self.events.append(f"clock error {self.world.clock_errors[-1]}")

    def fill_disk(self):
        """Long names use up the room that the log has set aside, but for a little."""
        self.events.append("disk full")
        self.world.excuses = [NO_MEMORY, NO_SPACE]
        self.world.disk.resize(self.rng.choice([0, 1 << 20, 3 << 20]))
        for _ in range(1000):
            self.call.send("BF.RESERVE", "x" * 20_000, 0.1, 1)
            self.call.send("DEL", "x" * 20_000)
            if NO_SPACE in str([self.call.read(), self.call.read()]):
                return

    def fill_memory(self):
        self.events.append("memory full")
        for i, name in enumerate(BALLAST):
            self.try_write("BF.RESERVE", name, 0.01, 2**20 >> i // 2)

    def free_disk(self):
        self.world.disk.resize(DISK_BYTES)
        deadline = time.monotonic() + TIMEOUT_S
        while NO_SPACE in (self.try_write("SAVE") or self.try_write("BF.ADD", "probe", 1) or ""):
            assert time.monotonic() < deadline, "there is space, and writes are still refused"
            time.sleep(0.01)
        self.world.excuses = [NO_MEMORY]
        self.call("DEL", "probe", "x" * 20_000)

    def restart(self):
        self.close()
        downtime_s = self.rng.choice([0, 0, 0, 1000, 2500])
        self.events.append(f"down for {downtime_s} s")
        self.world.clock.skip(downtime_s)
        self.maybe_step_clock()
        self.start()

    # ---- A round ----

    def write(self, client):
        """Returns what went wrong after the round began to end, which may yet be excused."""
        try:
            while not self.is_ending:
                client.write()
                if client.rng.random() < 0.1:
                    with contextlib.suppress(ReplyError):
                        self.same_keys.write(client.connection)
                self.progress.release()
        except Exception as failure:
            self.progress.release(10**6)
            failure.args = (f"client {client.names[0][0]}: {failure}",)
            if self.ending is None:
                raise
            return failure

    def wait_for_writes(self):
        for _ in range(self.rng.randint(1, 100)):
            assert self.progress.acquire(timeout=TIMEOUT_S), "no write is answered"

    def strike(self, ending, shortages):
        """Returns whether all filters were flushed."""
        self.wait_for_writes()
        self.maybe_step_clock()
        if "memory" in shortages:
            self.fill_memory()
        if "disk" in shortages:
            self.fill_disk()
        self.wait_for_writes()
        self.events.append(ending)
        self.ending = ending
        if ending == "kill":
            self.daemon.kill()
        elif ending == "stop":
            assert self.daemon.stop() == 0
        self.is_ending = True
        return ending in FLUSHES and not self.try_write(ending)

    def write_until(self, ending, shortages):
        self.progress, self.is_ending, self.ending = threading.Semaphore(0), False, None
        with ThreadPoolExecutor(len(self.clients)) as pool:
            futures = [pool.submit(self.write, client) for client in self.clients]
            try:
                was_flushed = self.strike(ending, shortages)
            finally:
                self.is_ending = True
        for failure in filter(None, [future.result() for future in futures]):
            was_cut_off = ending in ("kill", "stop") and isinstance(failure, ConnectionError)
            if not was_cut_off and not was_flushed:
                raise failure
        return was_flushed

    def settle_flush(self):
        """Only the writes that were in flight can have left anything."""
        left = {name.decode() for name in self.call("KEYS", "*")}
        last = [command for client in self.clients for command in client.history[-1][0]]
        assert left <= {word for command in last for word in command[1:3]}, f"{left} outlived it"
        for client in self.clients:
            client.filters, client.steps = {}, []
        self.same_keys = SharedAdds()
        return left

    def reserve_shared(self):
        for name, (spec, words) in SHARED.items():
            if name not in self.clients[0].filters and not self.try_write(
                "FD.RESERVE", name, *words, "CAPACITY", 100, "ERROR", 1e-6
            ):
                for client in self.clients:
                    client.filters[name] = Filter(spec, is_shared=True)

    def run_one(self):
        with contextlib.suppress(ReplyError):  # there may be no memory for its filter
            assert self.same_keys.count_lost(self.call) == 0
        self.reserve_shared()
        ending, shortages = next(self.endings), next(self.shortages)
        if self.write_until(ending, shortages):
            self.seen[ending] += 1
            in_doubt = self.settle_flush()
        else:
            if ending in ("kill", "stop"):
                self.restart()
            in_doubt = [name for client in self.clients for name in client.settle()]
        if "disk" in shortages:
            self.free_disk()
        self.call("DEL", *in_doubt, *BALLAST)

    def tally(self):
        return sum((client.seen for client in self.clients), self.seen)

    def not_yet_seen(self):
        """Each command must have been accepted, and each cause must have refused a client."""
        return {*PLANNERS, *FLUSHES, "EXEC", "RECORDS", "RECEIPTS", *REFUSALS} - set(self.tally())

    def describe(self):
        lines = [f"FILTERD_MODEL_SEED={SEED}", str(self.tally()), *map(str, self.events[-20:])]
        for client in self.clients:
            lines += [
                "",
                *(f"{brief(sent)} -> {brief(replies)}" for sent, replies in client.history),
            ]
        return "\n".join([*lines, self.daemon.log()[-2000:]])


@pytest.mark.parametrize("binary", [FILTERD, FILTERD_STANDIN], ids=["cpu", "standin"])
def test_the_filters_are_those_of_the_model(binary, tmp_path):
    rounds = Rounds(tmp_path, binary)
    try:
        for number in itertools.count(1):
            rounds.run_one()
            if number >= N_ROUNDS and not rounds.not_yet_seen():
                break
            assert number < N_ROUNDS + 50, f"the run never met {rounds.not_yet_seen()}"
        assert rounds.daemon.stop() == 0
    finally:
        print(rounds.describe())
        rounds.close()
    run("check", rounds.world.disk.root, env=rounds.world.clock.env())


def test_the_model_has_every_write_command(call):
    writes = {name.decode().upper() for name, _, flags, *_ in call("COMMAND") if b"write" in flags}
    assert writes == {*PLANNERS, *FLUSHES} - {"SAVE", "BGSAVE"}
