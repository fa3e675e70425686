"""A writer and a reader inside every node, whatever its role, and one client that follows Sentinel.

Whatever any node acknowledges counts. A write that got an error, or no reply, may have been applied
or not, so it is left out of the ledger.
"""

import itertools
import random
import struct
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing, contextmanager, suppress

import redis
from harness import TIMEOUT_S, ReplyError, bits, encode
from network import NODES

KEY_BYTES = 12
KEPT_FILTERS = 6
PAUSE_S, REFUSED_PAUSE_S = 0.03, 0.08
# A reader soon asks again, so that a frozen daemon wakes up to a question about recent keys.
READ_TIMEOUT_S, WRITE_TIMEOUT_S = 0.5, 10
RESERVE = {
    "bloom": ["FD.RESERVE", "bloom", "BLOOM", "CAPACITY", 200, "ERROR", 1e-9],
    "groups": ["FD.RESERVE", "groups", "BLOOM", "CAPACITY", 200, "ERROR", 1e-9],
    "cuckoo": ["FD.RESERVE", "cuckoo", "CUCKOO", "CAPACITY", 200, "ERROR", 1e-6],
}


def packed(keys):
    return ["WIDTH", KEY_BYTES, b"".join(keys)]


def transaction(call, *commands):
    call.socket.sendall(b"".join(encode(*words) for words in [["MULTI"], *commands, ["EXEC"]]))
    *_, replies = [call.read() for _ in range(len(commands) + 2)]
    for reply in replies if isinstance(replies, list) else [replies]:
        if isinstance(reply, ReplyError):
            raise reply
    return replies


class Ledger:
    """What was acknowledged, and every answer that contradicts it."""

    def __init__(self):
        self.lock = threading.Lock()
        self.keys = defaultdict(list, {name: [] for name in RESERVE})  # until a drop is sent
        self.offered = []  # to the Bloom filters, acknowledged or not
        self.doomed = []  # in the cuckoo filter, and to be deleted once
        self.violations, self.counts = [], Counter()
        self.known = set()

    def accept(self, node, name, keys, were_new, known_before=frozenset()):
        with self.lock:
            for key, was_new in zip(keys, were_new, strict=True):
                if was_new and ((name, key, "new") in self.known or key in known_before):
                    self.violate(node, f"called {key} new in {name} again")
                if was_new:
                    self.known.add((name, key, "new"))
                if (name, key) not in self.known:
                    self.known.add((name, key))
                    self.keys[name].append(key)

    def known_among(self, name, keys):
        return {key for key in keys if (name, key) in self.known}

    def violate(self, node, what):
        self.violations.append(f"{time.strftime('%T')} node {node} {what}")

    def check(self, call, node, name, keys, way=0):
        """`keys` were acknowledged before this call."""
        try:
            if way == 0:
                present = bits(call("FD.MEXISTS", name, *packed(keys)), len(keys))
            elif way == 1:
                present = call("BF.MEXISTS", name, *keys)
            elif way == 2:
                present = transaction(call, ["CF.MEXISTS", name, *keys])[0]
            else:
                present = [call("CF.COUNT" if name == "cuckoo" else "BF.EXISTS", name, keys[0])]
        except ReplyError as error:
            if "no such filter" not in str(error):
                raise
            present = [False]
        with self.lock:
            self.counts["lookups"] += 1
            if not all(present) and name in self.keys:
                absent = [key for key, found in zip(keys, present, strict=False) if not found]
                self.violate(node, f"reported {len(absent)} absent from {name}: {absent[0]}")


class Workload:
    def __init__(self, cluster, seed):
        self.cluster, self.ledger = cluster, Ledger()
        self.numbers = itertools.count()
        self.acks = [[] for _ in NODES]  # Unix times
        self.followed_at = 0  # when the last write that the following client got through began
        self.is_over = threading.Event()
        self.gates = [threading.Lock() for _ in range(len(NODES) + 1)]
        self.crashes = []
        for command in RESERVE.values():
            cluster.ask("daemon", cluster.settle(), *command)
        jobs = [(self.follow, cluster.network.CLIENTS)]
        jobs += [(job, i) for job in (self.write, self.read) for i in NODES]
        self.threads = [
            threading.Thread(
                target=self.run, args=(*job, random.Random(f"{seed} {i}")), daemon=True
            )
            for i, job in enumerate(jobs)
        ]
        for thread in self.threads:
            thread.start()

    def run(self, job, place, rng):
        while not self.is_over.is_set():
            try:
                job(place, rng)
            except (OSError, ReplyError, redis.RedisError):
                time.sleep(REFUSED_PAUSE_S)
            except Exception as error:
                self.crashes.append(error)
                raise

    def close(self):
        self.is_over.set()

    @contextmanager
    def paused(self):
        for gate in self.gates:
            assert gate.acquire(timeout=2 * TIMEOUT_S), "a write never ended"
        try:
            yield
        finally:
            for gate in self.gates:
                gate.release()

    def repeat(self, step):
        while not self.is_over.wait(PAUSE_S):
            try:
                step()
            except ReplyError as error:
                self.ledger.counts[str(error).split()[0]] += 1
                time.sleep(REFUSED_PAUSE_S)

    def fresh_keys(self, n_keys):
        return [b"%0*d" % (KEY_BYTES, next(self.numbers)) for _ in range(n_keys)]

    def bloom_keys(self, rng):
        """Some that any writer offered lately, so that nodes have the chance to disagree."""
        recent = self.ledger.offered[-300:] + self.ledger.keys["bloom"][-300:]
        fresh = self.fresh_keys(3)
        self.ledger.offered += fresh
        return list(dict.fromkeys(fresh + rng.sample(recent, min(3, len(recent)))))

    def add_bloom(self, node, rng, add):
        keys = self.bloom_keys(rng)
        known = self.ledger.known_among("bloom", keys)
        self.ledger.accept(node, "bloom", keys, add(keys), known)

    def follow(self, place, rng):
        with self.cluster.network.at(place), self.cluster.client() as client:
            bloom = client.filter("bloom")

            def step():
                with self.gates[place]:
                    began = time.time()
                    self.add_bloom("of Sentinel's choice", rng, bloom.add)
                    self.followed_at = began
                time.sleep(REFUSED_PAUSE_S)

            self.repeat(step)

    def write(self, node, rng):
        writes = [self.add, self.add_singly, self.add_cuckoo, self.delete, self.add_groups] * 3
        writes += [self.add_to_two, self.add_to_two, self.create, self.churn, self.churn]
        with closing(self.cluster.connect("daemon", node, WRITE_TIMEOUT_S)) as call:

            def step():
                write = rng.choice(writes)
                with self.gates[node]:
                    write(call, node, rng)
                self.acks[node].append(time.time())
                self.ledger.counts["writes"] += 1

            self.repeat(step)

    def add(self, call, node, rng):
        self.add_bloom(
            node, rng, lambda keys: bits(call("FD.MADD", "bloom", *packed(keys)), len(keys))
        )

    def add_singly(self, call, node, rng):
        keys = self.bloom_keys(rng)
        known = self.ledger.known_among("bloom", keys)
        call.socket.sendall(b"".join(encode("BF.ADD", "bloom", key) for key in keys))
        replies = {key: call.read() for key in keys}
        answers = {key: reply for key, reply in replies.items() if isinstance(reply, int)}
        self.ledger.accept(node, "bloom", answers, answers.values(), known)
        if not answers:
            raise replies[keys[0]]

    def add_cuckoo(self, call, node, rng):
        doomed, *kept = self.fresh_keys(4)
        call("FD.MADD", "cuckoo", *packed([doomed, *kept]))
        self.ledger.accept(node, "cuckoo", kept, [False] * len(kept))
        self.ledger.doomed.append(doomed)

    def delete(self, call, node, rng):
        try:
            key = self.ledger.doomed.pop()
        except IndexError:
            return self.add_cuckoo(call, node, rng)
        try:
            if not call("CF.DEL", "cuckoo", key):
                self.ledger.violate(node, f"found no {key} to delete")
        except ReplyError as error:
            if str(error).startswith("READONLY"):
                self.ledger.doomed.append(key)
            raise

    def add_groups(self, call, node, rng):
        """A group with a known key in it must be turned down."""
        groups = [self.fresh_keys(2), self.fresh_keys(2)]
        old = self.ledger.keys["groups"][-100:]
        if old:
            groups[1][0] = rng.choice(old)
        options = ["GROUPS", struct.pack("<3I", 0, 2, 4), "MAXSEEN", 0]
        added, _ = call("FD.MADD", "groups", *options, *packed(groups[0] + groups[1]))
        for group in itertools.compress(groups, bits(added, 2)):
            self.ledger.accept(node, "groups", group, [True, True])

    def add_to_two(self, call, node, rng):
        keys = self.fresh_keys(2)
        new, _ = transaction(
            call, ["BF.MADD", "bloom", *keys], ["CF.INSERT", "cuckoo", "ITEMS", *keys]
        )
        self.ledger.accept(node, "bloom", keys, new)
        self.ledger.accept(node, "cuckoo", keys, [False, False])

    def create(self, call, node, rng):
        keys = self.fresh_keys(2)
        name = f"made{int(keys[0])}"
        self.ledger.accept(node, name, keys, call("BF.MADD", name, *keys))
        with self.ledger.lock:
            surplus = [name for name in self.ledger.keys if name not in RESERVE][:-KEPT_FILTERS]
            for name in surplus:
                del self.ledger.keys[name]
        if surplus:
            with suppress(ReplyError):
                call("DEL", *surplus)

    def churn(self, call, node, rng):
        """The other kinds of write, of which only the equality of the tables is checked."""
        name, other = rng.sample(["spare0", "spare1", "spare2"], 2)
        reserve = ["FD.RESERVE", name, "BLOOM", "CAPACITY", 100, "ERROR", 0.01]
        if rng.random() < 0.1:
            cursor = 0
            while cursor := (piece := call("FD.DUMP", other, cursor))[0]:
                call("FD.RESTORE", name, *piece)
            return
        commands = [["BF.MADD", name, *self.fresh_keys(60)]] * 3 + [
            reserve,
            [*reserve, "WINDOW", 3],
            ["FD.MERGE", name, other],
            ["FD.CLEAR", name],
            ["RENAME", name, other],
            ["PEXPIRE", name, rng.randrange(5000)],
            ["DEL", name],
        ]
        call(*rng.choice(commands))

    def read(self, node, rng):
        with closing(self.cluster.connect("daemon", node, READ_TIMEOUT_S)) as call:

            def step():
                with self.ledger.lock:
                    name = rng.choice([*RESERVE, *self.ledger.keys])
                    known = self.ledger.keys[name]
                    keys = known[:-20:-1] + rng.sample(known, min(5, len(known)))
                if keys:
                    self.ledger.check(call, node, name, keys, rng.randrange(4))

            self.repeat(step)

    def check_all(self, node):
        """While paused. Here an error is no answer."""
        with closing(self.cluster.connect("daemon", node)) as call:
            for name, keys in list(self.ledger.keys.items()):
                if keys:
                    self.ledger.check(call, node, name, keys)
        return True
