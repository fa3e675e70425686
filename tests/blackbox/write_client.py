"""One client of the model test: it writes at random, and audits what it has touched."""

import itertools
import random
import re
from collections import Counter, deque

from exact_sets import END_KEY, FIRST_KEY
from harness import ReplyError
from write_steps import PLANNERS, REFUSALS, YEARS_S, Outcome, reap

N_NAMES, N_AUDITED_KEYS, MOST_KEYS = 6, 100, 20_000
# The larger batches are applied in slices, and the largest runs on a worker.
BATCH_SIZES, BATCH_WEIGHTS = [1, 10, 80, 300, 5000, 26_000], [200, 400, 300, 80, 4, 1]
SHARED_COMMANDS = ["FD.MADD", "FD.MADD", "FD.MDEL"]


def first_error(replies):
    return next((reply for reply in replies if isinstance(reply, ReplyError)), replies[-1])


class Client:
    """It has names of its own, and keys of its own in filters that all clients share."""

    def __init__(self, prefix, seed, world):
        self.rng, self.world = random.Random(f"{prefix}{seed}"), world
        self.names = [f"{prefix}{i}" for i in range(N_NAMES)]
        self.filters = {}
        self.connection, self.sent_in = None, world.now()
        self.steps = []  # planned or in flight
        self.recent_keys = deque(self.new_keys(1), N_AUDITED_KEYS)
        self.history = deque(maxlen=25)
        self.seen = Counter()

    # ---- For planners ----

    def new_keys(self, n_keys):
        first = self.rng.randrange(FIRST_KEY, END_KEY - n_keys)
        return list(range(first, first + n_keys))

    def some_keys(self, name):
        """New ones, or many copies of a few, or new ones among some that are known."""
        rng = self.rng
        keys = self.new_keys(rng.choices(BATCH_SIZES, BATCH_WEIGHTS)[0])
        chance = rng.random()
        if chance < 0.15:
            return rng.choices(keys[:2], k=len(keys))
        if chance < 0.5:
            known = [*self.recent_keys, *self.some_held_keys(name)]
            return [rng.choice(known) if rng.random() < 0.5 else key for key in keys]
        return keys

    def some_held_keys(self, name):
        held = list(self.filters[name].copies) if name in self.filters else []
        stride = 1 + len(held) // N_AUDITED_KEYS
        return held[self.rng.randrange(stride) :: stride]

    def is_doomed(self, name):
        expiry = name in self.filters and self.filters[name].expiry
        return expiry and expiry.earliest < expiry.set_in.start + YEARS_S / 2

    def usable_names(self):
        return [name for name in self.names if not self.is_doomed(name)]

    def any_name(self):
        return self.rng.choice(self.usable_names())

    def is_changing(self, name):
        return any(name in step.names for step in self.steps)

    def knows(self, name):
        """Whether the name will still mean this filter after the steps planned so far."""
        rebound = any(step.rebinds and name in step.names for step in self.steps)
        return name in self.filters and not rebound

    # ---- Writing ----

    def plan_step(self):
        shared = [name for name, filter in self.filters.items() if filter.is_shared]
        if shared and self.rng.random() < 0.04:
            command, name = self.rng.choice(SHARED_COMMANDS), self.rng.choice(shared)
        else:
            command = self.rng.choices(list(PLANNERS), [w for _, w in PLANNERS.values()])[0]
            name = self.any_name()
        return PLANNERS[command][0](self, name)

    def plan(self):
        for name in set(self.names) & set(self.filters):
            if len(self.filters[name].copies) > MOST_KEYS or (
                self.is_doomed(name) and (self.rng.random() < 0.02 or len(self.usable_names()) < 3)
            ):
                self.steps = [reap(name)]
                return
        n_steps = self.rng.choice([1, 1, 1, 2, 4])
        while len(self.steps) < n_steps:
            step = self.plan_step()
            if step and not (step.runs_alone and self.steps):
                self.steps.append(step)
                n_steps = 1 if step.runs_alone else n_steps

    def write(self):
        """One step, or several in a pipeline or a transaction."""
        try:
            self.plan()
        except ConnectionError:
            self.steps = []
            raise
        commands = [command for step in self.steps for command in step.commands]
        is_transaction = not self.steps[0].runs_alone and self.rng.random() < 0.25
        sent = [("MULTI",), *commands, ("EXEC",)] if is_transaction else commands
        self.history.append((sent, None))
        self.sent_in = self.world.now()
        replies, span = self.world.ask(self.connection, sent)
        self.history[-1] = (sent, replies)
        if is_transaction:
            self.seen["EXEC"] += 1
            whole = first_error(replies)
            replies = [whole] * len(commands) if isinstance(whole, ReplyError) else whole
        steps, self.steps, replies = self.steps, [], iter(replies)
        for step in steps:
            reply = first_error(list(itertools.islice(replies, len(step.commands))))
            step.effect(self.filters, Outcome(reply, span, self.world.excuses))
            self.recent_keys.extend(step.keys[-N_AUDITED_KEYS // 2 :])
            self.note(step, reply)
        keys = [key for step in steps for key in step.keys]
        for name in {name for step in steps for name in step.names}:
            self.audit(self.filters, name, [*keys, *self.some_held_keys(name)])

    def note(self, step, reply):
        if not isinstance(reply, ReplyError):
            self.seen[step.commands[0][0]] += 1
            self.seen.update(word for word in ("RECORDS", "RECEIPTS") if word in step.commands[0])
        else:
            self.seen.update(cause for cause in REFUSALS if re.search(cause, str(reply)))

    # ---- Auditing ----

    def audit(self, filters, name, keys):
        if name in filters:
            filters[name].audit(name, [*keys, *self.recent_keys], self.connection, self.world)
        else:
            assert not self.connection("EXISTS", name), f"{name} should not exist"

    def audit_whole(self, filters, names):
        keys = [key for step in self.steps for key in step.keys]
        for name in names:
            self.audit(filters, name, [*keys, *(filters[name].copies if name in filters else ())])

    def settle(self):
        """Audits everything. Of the steps that got no reply, any may have run. Returns the names
        that they leave in doubt, which the caller must drop."""
        span = self.world.since(self.sent_in)
        in_doubt = {name for step in self.steps for name in step.names}
        self.audit_whole(self.filters, {*self.names, *self.filters} - in_doubt)
        failures = []
        parts = [part for step in self.steps for part in step.parts or [step]]
        for ran in itertools.product([True, False], repeat=len(parts)):
            filters = {name: self.filters[name].copy() for name in self.filters}
            try:
                for step in itertools.compress(parts, ran):
                    step.effect(filters, Outcome(None, span, []))
                self.audit_whole(filters, in_doubt)
            except AssertionError as failure:
                failures.append(str(failure))
            else:
                break
        else:
            raise AssertionError(f"no choice of the last steps explains the filters: {failures}")
        for step in self.steps:
            if set(step.names) - set(self.names):
                step.effect(self.filters, Outcome(None, span, []))
        self.steps = []
        self.filters = {n: f for n, f in self.filters.items() if f.is_shared or n not in in_doubt}
        return in_doubt & set(self.names)
