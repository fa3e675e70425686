"""What each filter must hold, and the audit that holds a daemon to it."""

import copy
import itertools
import math
from array import array
from collections import Counter
from dataclasses import dataclass, field, replace

from harness import ReplyError, bits

# Sixteen digits are a key of every type.
FIRST_KEY, END_KEY = 10**15, 10**16
PACKERS = {
    "text": lambda keys: b"%d" * len(keys) % tuple(keys),
    "hex": lambda keys: bytes.fromhex("%d" * len(keys) % tuple(keys)),
    "int": lambda keys: array("Q", keys).tobytes(),
}
# Takes only records, in which such a key is a word.
WORDS = "words:1"
# For the daemon's rounding to milliseconds.
SLACK_S = 0.01
MOST_WINDOWS = 1.27


def offsets(sizes):
    return array("I", itertools.accumulate(sizes, initial=0)).tobytes()


def as_records(groups):
    records = [b"%d " * len(group) % tuple(group) for group in groups]
    return ("RECORDS", offsets(map(len, records)), b"".join(records))


def most_false_positives(n_keys, rate):
    """More come by chance less than once in 10^10 times."""
    mean, count = n_keys * rate, 1
    while mean and count * math.log(mean) - math.lgamma(count + 1) > math.log(1e-10):
        count += 1
    return count - 1


@dataclass(frozen=True)
class Span:
    """The time from sending a request to reading its reply, in true seconds."""

    start: float
    end: float
    life: int  # of the daemon
    clock_errors: list  # all that its clock may have had meanwhile
    n_clock_steps: int  # before the start

    @property
    def is_clock_right(self):
        return not any(self.clock_errors)

    def by_its_clock(self):
        return self.start + min(self.clock_errors) - SLACK_S, self.end + max(
            self.clock_errors
        ) + SLACK_S


@dataclass(frozen=True)
class Expiry:
    """In seconds on the daemon's clock."""

    earliest: float
    latest: float
    set_in: Span


@dataclass(frozen=True)
class Spec:
    kind: str
    key_type: str = "text"
    is_fixed: bool = False
    window_s: int = 0
    renews: bool = True
    shape: tuple = ()  # equal for Bloom filters that can be merged


@dataclass
class Filter:
    spec: Spec
    copies: Counter = field(default_factory=Counter)  # of accepted keys, at least
    unsure: set = field(default_factory=set)  # may be present or not
    n_keys: int | None = 0  # FD.INFO's count, where it can be foreseen
    expiry: Expiry | None = None
    is_merged: bool = False
    is_shared: bool = False  # other clients change it too
    # A window's promises. One made under a wrong clock holds until the daemon stops.
    kept_until: dict = field(default_factory=dict)
    kept_in_life_until: dict = field(default_factory=dict)
    last_renewals: dict = field(default_factory=dict)  # the latest Span that may have been one

    def copy(self):
        return Filter(**{name: copy.copy(value) for name, value in vars(self).items()})

    def dumped(self):
        """Like a restart, a dump leaves a window nothing but the clock to go by."""
        renewals = {key: replace(span, life=None) for key, span in self.last_renewals.items()}
        return replace(self.copy(), expiry=None, kept_in_life_until={}, last_renewals=renewals)

    def holds(self, key, span):
        if not self.spec.window_s:
            return key in self.copies
        life, until = self.kept_in_life_until.get(key, (None, 0))
        return (life == span.life and span.end < until) or (
            span.is_clock_right and span.end < self.kept_until.get(key, 0)
        )

    def lacks(self, key):
        return key not in self.copies and key not in self.unsure

    def has_forgotten(self, key, span, world):
        """A window may keep a key longer only if a wrong clock and a restart left it in doubt."""
        added = self.last_renewals.get(key)
        return (
            added is not None
            and key not in self.unsure
            and span.start > added.end + MOST_WINDOWS * self.spec.window_s + SLACK_S
            and (added.life == span.life or not any(world.clock_errors))
        )

    def accept(self, key, was_new, span):
        """`was_new` is None if the reply does not say."""
        assert not (was_new and self.holds(key, span)), f"{key} was accepted, and is new again"
        is_seen = self.holds(key, span) if was_new is None else not was_new
        if self.spec.window_s and (self.spec.renews or not is_seen):
            self.last_renewals[key] = span
        if self.spec.window_s and (self.spec.renews or was_new or self.lacks(key)):
            until = span.start + self.spec.window_s - SLACK_S
            self.kept_in_life_until[key] = (span.life, until)
            if span.is_clock_right:
                self.kept_until[key] = until
        self.copies[key] += 1
        self.count(1 if self.spec.kind == "cuckoo" else was_new)

    def remove(self, key):
        self.copies[key] -= 1
        if self.copies[key] == 0:
            del self.copies[key]
        self.count(-1)

    def doubt(self, keys):
        self.unsure.update(keys)
        self.n_keys = None

    def count(self, change):
        self.n_keys = None if None in (self.n_keys, change) else self.n_keys + change

    def packed(self, keys):
        data = PACKERS[self.spec.key_type](keys)
        return ("WIDTH", len(data) // len(keys), data)

    def audit(self, name, keys, connection, world):
        """Asks for these keys, and for the filter's count and expiry."""
        has_records = self.spec.key_type == WORDS
        asked = as_records([key] for key in keys) if has_records else self.packed(keys)
        commands = [("FD.MEXISTS", name, *asked), ("FD.INFO", name)]
        (found, info, expires_ms), span = world.ask(connection, [*commands, ("PEXPIRETIME", name)])
        if expires_ms == -2:
            assert self.expiry, f"{name} is gone"
            assert world.since(self.expiry.set_in).by_its_clock()[1] >= self.expiry.earliest, (
                f"{name} has expired early"
            )
            return
        low, high = (self.expiry.earliest, self.expiry.latest) if self.expiry else (-0.001, -0.001)
        if self.expiry and not world.since(self.expiry.set_in).is_clock_right:
            high = math.inf  # a step of the clock may put the date off
        assert low <= expires_ms / 1000 <= high, f"{name} has the expiry {expires_ms}"
        assert not self.expiry or span.start < high + SLACK_S, f"{name} has outlived its expiry"
        if "the clock went back" in str(found)[:40] and any(world.clock_errors):
            (reply,), _ = world.ask(connection, [("DEL", "filterd:expired-early")])
            if not isinstance(reply, ReplyError):  # the disk may be full
                self.audit(name, keys, connection, world)
            return
        assert not isinstance(found, ReplyError), f"{name}: {found}"
        info = dict(zip(info[::2], info[1::2], strict=True))
        shown = (info[b"kind"].decode(), info[b"key_type"].decode(), info[b"window_seconds"])
        assert shown == (self.spec.kind, self.spec.key_type, self.spec.window_s), f"{name}: {shown}"

        answers = array("I", found)[::2] if has_records else bits(found, len(keys))
        present = set(itertools.compress(keys, answers))
        others = {key for key in keys if self.lacks(key) or self.has_forgotten(key, span, world)}
        lost = [key for key in set(keys) - present - others if self.holds(key, span)]
        assert not lost, f"{name} has lost {len(lost)} accepted keys, such as {lost[0]}: {info}"
        extra = list(others & present)
        rate = float(info[b"error_rate"])
        # A merge adds no room, and a window that a wrong clock has robbed passes every key.
        if self.is_merged or (self.spec.window_s and world.was_clock_ever_fast()):
            rate = max(rate, 2 * float(info[b"estimated_error_rate"]))
        assert len(extra) <= most_false_positives(len(others), rate), (
            f"{name} has {len(extra)} of {len(others)} other keys, such as {extra[0]}: {info}"
        )
        if not self.is_shared and not self.spec.window_s:
            assert self.n_keys in (None, info[b"keys"]), (
                f"{name} counts {info[b'keys']} keys, not {self.n_keys}"
            )
            self.n_keys = info[b"keys"]
