"""Seeded writes to a filter of each kind, from a thread, with an exact record of what they left."""

import random
import threading
from contextlib import contextmanager

from crash_model import packed

# Each starts with a table of over 1 MiB. The first two grow, and the cuckoo's adds move tags.
SPECS = {
    "bloom": "BLOOM CAPACITY 200000 ERROR 1e-9",
    "cuckoo": "CUCKOO CAPACITY 300000 ERROR 1e-8",
    "window": "BLOOM CAPACITY 2000000 ERROR 1e-9 WINDOW 3600",
}
START_KEYS = {"bloom": 190_000, "cuckoo": 280_000, "window": 50_000}


class Churn:
    def __init__(self, daemon, kind, seed=1):
        self.call, self.name, self.random = daemon.connect(), kind, random.Random(seed)
        self.call("FD.RESERVE", kind, *SPECS[kind].split(), "KEYS", "int")
        self.kept = list(range(START_KEYS[kind]))  # acknowledged, and never deleted
        self.call("FD.MADD", kind, *packed(self.kept))
        self.passing = []

    def fresh(self, n_keys):
        return [self.random.getrandbits(62) for _ in range(n_keys)]

    def step(self):
        keys = self.fresh(self.random.choice([1, 50, 3000]))
        self.call("FD.MADD", self.name, *packed(keys))
        self.kept += keys
        if self.name == "cuckoo":
            self.call("FD.MDEL", self.name, *packed(self.passing))
            self.passing = self.fresh(1000) + self.random.sample(self.kept, 20)
            self.call("FD.MADD", self.name, *packed(self.passing))


@contextmanager
def repeating(*steps):
    """Runs the steps in turn until the block ends, which raises any failure of theirs."""
    stop, failures = threading.Event(), []

    def loop():
        try:
            while not stop.is_set():
                for step in steps:
                    step()
        except Exception as failure:
            failures.append(failure)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures, failures


def n_present(call, name, keys):
    return int.from_bytes(call("FD.MEXISTS", name, *packed(keys)), "little").bit_count()
