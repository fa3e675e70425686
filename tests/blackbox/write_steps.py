"""Every write command: how to make a random one, and what its reply means for the exact sets.

A planner takes a client and one of its names, and returns a Step, or None if the command does not
suit. An effect takes the client's filters and an Outcome, checks the reply, and changes them."""

import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import xxhash
from exact_sets import PACKERS, WORDS, Expiry, Filter, Span, Spec, as_records, offsets
from harness import ReplyError, bits

NO_MEMORY, NO_SPACE, FULL = "memory", "No space left", "(?i)full"
REFUSALS = [NO_MEMORY, NO_SPACE, FULL]
YEARS_S = 10 * 365 * 86400
FAMILIES = {"BF": "bloom", "CF": "cuckoo"}
# The small ones grow or fill, and the large one gets a file of its own in a snapshot.
CAPACITIES = [20, 100, 100, 100, 2000, 70_000]
PLANNERS = {}


@dataclass
class Step:
    commands: list
    effect: Callable
    names: list  # that it may change
    keys: list | tuple = ()
    rebinds: bool = False  # a name may then mean another filter
    runs_alone: bool = False
    parts: list | tuple = ()  # if a crash may keep some of it


@dataclass
class Outcome:
    reply: object  # None if the daemon died first, and the step is assumed to have run
    span: Span
    excuses: list  # for any write to fail just now

    def is_accepted(self, is_wrong=False, also_excused=()):
        """A wrong command must be refused. Any other may be, but only for a cause that exists."""
        if self.reply is None:
            return not is_wrong
        if not isinstance(self.reply, ReplyError):
            assert not is_wrong, "the command should have been refused"
            return True
        excuses = [*self.excuses, *also_excused]
        assert is_wrong or any(re.search(excuse, str(self.reply)) for excuse in excuses), (
            f"refused without cause: {self.reply}"
        )
        return False

    def expect(self, reply):
        assert self.reply in (None, reply), f"the reply should be {reply}"

    def n_applied(self):
        """The count in the error of a write that stopped early."""
        match = re.search(r"applied (\d+) of", str(self.reply))
        return int(match[1]) if match else 0


def plans(*commands, weight):
    def register(planner):
        PLANNERS.update({command: (partial(planner, command), weight) for command in commands})
        return planner

    return register


# ---- Making filters ----


def random_spec(command, rng):
    """A filter that this family of commands can make, and the words that ask for it."""
    capacity, is_fixed = rng.choice(CAPACITIES), rng.random() < 0.35
    fixed = ["NONSCALING"] * is_fixed
    if command == "BF.RESERVE":
        return Spec("bloom", "text", is_fixed, shape=(capacity,)), [1e-9, capacity, *fixed]
    if command == "BF.INSERT":
        words = ["CAPACITY", capacity, "ERROR", 1e-9, *fixed]
        return Spec("bloom", "text", is_fixed, shape=(capacity,)), words
    if command == "CF.RESERVE":
        expansion = 0 if is_fixed else rng.randint(1, 2)
        return Spec("cuckoo", "text", is_fixed), [capacity, "EXPANSION", expansion]
    if command.startswith("CF.INSERT"):
        return Spec("cuckoo"), ["CAPACITY", capacity]
    if command != "FD.RESERVE":
        return Spec(FAMILIES[command[:2]]), []
    kind, key_type = rng.choice(["bloom", "bloom", "cuckoo"]), rng.choice([*PACKERS, WORDS])
    window_s = rng.choice([0, 1, 3600, 3600]) if kind == "bloom" else 0
    renews = not window_s or rng.random() < 0.5
    words = [kind, "CAPACITY", capacity, "ERROR", 1e-9 if kind == "bloom" else 1e-6, *fixed]
    words += ["KEYS", key_type] + ["WINDOW", window_s] * bool(window_s) + ["NORENEW"] * (not renews)
    return Spec(kind, key_type, is_fixed, window_s, renews, (capacity,)), words


@plans("BF.RESERVE", "CF.RESERVE", weight=3)
@plans("FD.RESERVE", weight=20)
def reserve(command, client, name):
    spec, words = random_spec(command, client.rng)

    def effect(filters, outcome):
        if outcome.is_accepted(is_wrong=name in filters):
            filters[name] = Filter(spec)

    if name not in client.filters or client.rng.random() < 0.1:
        return Step([(command, name, *words)], effect, [name], rebinds=True)


@plans("FD.RESTORE", "BF.LOADCHUNK", "CF.LOADCHUNK", weight=3)
def restore(command, client, name):
    kind, source = FAMILIES.get(command[:2]), client.any_name()
    if not client.knows(source):
        return None
    commands, cursor = [], 0
    while not commands or cursor:
        client.connection.send("FD.DUMP", source, cursor)
        reply = client.connection.read()
        if isinstance(reply, ReplyError):
            assert client.filters[source].spec.window_s, reply  # which changes as it turns
            return None
        cursor, chunk = reply
        commands += [(command, name, cursor, chunk)] * bool(cursor)
    dumped = client.filters[source].dumped()

    def effect(filters, outcome):
        old = filters.get(name)
        if kind:
            is_wrong = old is not None or kind != dumped.spec.kind
        else:
            is_wrong = old is not None and old.spec.key_type != dumped.spec.key_type
        if outcome.is_accepted(is_wrong, ["but the new filter has hex"]):
            filters[name] = dumped.copy()

    return Step(commands, effect, [name], rebinds=True)


# ---- Keys ----


def packed(filter, keys, rng):
    _, width, data = layout = filter.packed(keys)
    key_format = "hex:8" if filter.spec.key_type == "hex" else filter.spec.key_type
    form = rng.choice(["WIDTH", "OFFSETS", "DIGESTS"])
    if form == "OFFSETS":
        layout = (form, offsets([width] * len(keys)), data)
    if form == "DIGESTS":
        words = (data[at : at + width] for at in range(0, len(data), width))
        layout = (form, array("Q", map(xxhash.xxh3_64_intdigest, words)).tobytes())
    return ("KEYS", key_format, *layout) if form == "DIGESTS" or rng.random() < 0.5 else layout


def fullness(filter):
    return [FULL] if filter and filter.spec.is_fixed else []


@plans("BF.ADD", "BF.MADD", "BF.INSERT", weight=5)
@plans("CF.ADD", "CF.ADDNX", "CF.INSERT", "CF.INSERTNX", weight=4)
def add_items(command, client, name):
    spec, words = random_spec(command, client.rng)
    known = client.filters.get(name)
    if client.rng.random() < 0.9 and (not known or known.spec.kind != spec.kind):
        return None
    is_single = command in ("BF.ADD", "CF.ADD", "CF.ADDNX")
    keys = client.some_keys(name)[: 1 if is_single else None]
    creates = "INSERT" not in command or client.rng.random() < 0.8
    words = (words if creates else ["NOCREATE"]) + ["ITEMS"] * ("INSERT" in command)

    def effect(filters, outcome):
        filter = filters.get(name, Filter(spec) if creates else None)
        is_wrong = not filter or filter.spec.kind != spec.kind or filter.spec.key_type == WORDS
        if not outcome.is_accepted(is_wrong, fullness(filter)):
            return
        filters[name] = filter
        if outcome.reply is None:
            return filter.doubt(keys)
        answers = [outcome.reply] if is_single else outcome.reply
        assert len(answers) == len(keys) or isinstance(answers[-1], ReplyError)
        for key, answer in zip(keys, answers, strict=False):
            if isinstance(answer, ReplyError):
                replace(outcome, reply=answer).is_accepted(also_excused=fullness(filter))
            elif spec.kind == "bloom":
                filter.accept(key, answer, outcome.span)
            elif answer == 1:
                filter.accept(key, command.endswith("NX") or None, outcome.span)
            elif answer == 0 and filter.lacks(key):
                filter.unsure.add(key)  # a false positive, which would skew the audit's sample

    return Step([(command, name, *words, *keys)], effect, [name], keys, rebinds=not known)


@plans("FD.MADD", weight=30)
def add_packed(command, client, name):
    if not client.knows(name):
        return None
    keys = client.some_keys(name)
    if client.filters[name].spec.key_type == WORDS or client.rng.random() < 0.5:
        return add_groups(command, client, name, keys)

    def effect(filters, outcome):
        filter = filters[name]
        if not outcome.is_accepted(also_excused=fullness(filter)):
            answers = [None] * outcome.n_applied()
        elif outcome.reply is None:
            return filter.doubt(keys)
        else:
            answers = bits(outcome.reply, len(keys))
        for key, was_new in zip(keys, answers, strict=False):
            filter.accept(key, was_new, outcome.span)

    words = packed(client.filters[name], keys, client.rng)
    return Step([(command, name, *words)], effect, [name], keys)


def add_groups(command, client, name, keys):
    size, share = client.rng.choice([5, 20, 5000]), client.rng.choice([0, 0.5, 1])
    groups = [keys[at : at + size] for at in range(0, len(keys), size)]
    has_records = client.filters[name].spec.key_type == WORDS
    receipts = client.rng.randbytes(8 * len(groups)) * (client.rng.random() < 0.3)

    def effect(filters, outcome):
        filter = filters[name]
        if receipts:
            filter.count(None)  # they are keys too
        if not outcome.is_accepted(also_excused=fullness(filter)):
            applied = groups[: outcome.n_applied()]
            for group in applied:
                filter.doubt(group)  # the error does not say which were skipped
                for key in group * (share == 1):
                    filter.accept(key, None, outcome.span)
            return None
        if outcome.reply is None:
            return filter.doubt(keys)
        added, hits = bits(outcome.reply[0], len(groups)), array("I", outcome.reply[1])
        if has_records:
            assert list(hits[1::2]) == list(map(len, groups))
            hits = hits[::2]
        for group, was_added, n_hits in zip(groups, added, hits, strict=True):
            n_held = sum(filter.holds(key, outcome.span) for key in group)
            assert n_hits >= n_held, "a group has too few hits"
            if not was_added and n_hits > n_held:
                filter.unsure.update(group)  # skipped for what may be false positives
            # A filter that passes every key passes every receipt too.
            may_pass_all = filter.is_merged or (
                filter.spec.window_s and client.world.was_clock_ever_fast()
            )
            if not (receipts and may_pass_all and was_added and n_hits == len(group)):
                assert was_added == (n_hits / len(group) <= share)
            for key in group * was_added:
                filter.accept(key, None, outcome.span)

    condition = ["MAXSEEN", share] + ["RECEIPTS", receipts] * bool(receipts)
    if has_records:
        words = [*as_records(groups), *condition]
    else:
        words = ["GROUPS", offsets(map(len, groups)), *condition]
        words += packed(client.filters[name], keys, client.rng)
    return Step([(command, name, *words)], effect, [name], keys)


@plans("CF.DEL", "FD.MDEL", weight=8)
def delete_keys(command, client, name):
    """Only keys that were added: to delete any other may remove the wrong one."""
    known = client.filters.get(name)
    if client.is_changing(name) or not known or known.spec.kind != "cuckoo" or not known.copies:
        return None
    if known.spec.key_type == WORDS:  # records cannot be deleted
        return None
    held = list(known.copies.elements())
    n_keys = 1 if command == "CF.DEL" else client.rng.choice([1, 10, 300])
    keys = client.rng.sample(held, min(n_keys, len(held)))

    def effect(filters, outcome):
        is_accepted = outcome.is_accepted()
        if outcome.reply is None:
            filters[name].doubt(keys)
        elif is_accepted:
            found = [outcome.reply] if command == "CF.DEL" else bits(outcome.reply, len(keys))
            assert all(found), "an accepted key was not found"
        for key in keys if is_accepted else keys[: outcome.n_applied()]:
            filters[name].remove(key)

    words = keys if command == "CF.DEL" else packed(known, keys, client.rng)
    return Step([(command, name, *words)], effect, [name], keys)


# ---- Whole filters ----


def can_merge(a, b):
    return a and b and a.spec == b.spec and a.spec.kind == "bloom" and not a.spec.window_s


@plans("FD.MERGE", weight=15)
def merge(command, client, name):
    into = client.filters.get(name)
    sources = [n for n in client.usable_names() if can_merge(into, client.filters.get(n))]
    if len(sources) < 2:
        if client.rng.random() < 0.9:
            return None
        sources = [client.any_name()]

    def effect(filters, outcome):
        found = [filters.get(source) for source in [name, *sources]]
        if outcome.is_accepted(None in found, ["cannot merge"]):
            filters[name].is_merged = True
            for source in found[1:]:
                filters[name].doubt([*source.copies, *source.unsure])
                if outcome.reply is not None:
                    filters[name].copies |= source.copies

    return Step([(command, name, *sources)], effect, [name])


@plans("FD.CLEAR", weight=3)
def clear(command, client, name):
    def effect(filters, outcome):
        if outcome.is_accepted(is_wrong=name not in filters):
            filters[name] = Filter(filters[name].spec, expiry=filters[name].expiry)

    return Step([(command, name)], effect, [name])


@plans("DEL", "UNLINK", weight=2)
def drop(command, client, name):
    if client.rng.random() < 0.8:
        return drop_names(command, name)
    names = [name, client.any_name()]
    return replace(drop_names(command, *names), parts=[drop_names(command, n) for n in names])


def drop_names(command, *names):
    def effect(filters, outcome):
        if outcome.is_accepted():
            outcome.expect(sum(filters.pop(name, None) is not None for name in names))
        for name in names[: outcome.n_applied()]:
            filters.pop(name, None)

    return Step([(command, *names)], effect, names, rebinds=True)


@plans("RENAME", "RENAMENX", weight=2)
def rename(command, client, name):
    target = client.any_name()

    def effect(filters, outcome):
        if outcome.is_accepted(is_wrong=name not in filters):
            moves = command == "RENAME" or target not in filters
            outcome.expect(b"OK" if command == "RENAME" else moves)
            if moves:
                filters[target] = filters.pop(name)

    return Step([(command, name, target)], effect, [name, target], rebinds=True)


# ---- Expiry ----


@plans("EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT", weight=1)
def expire(command, client, name):
    """At once, soon, in the next downtime, or never. What may expire gets no other writes."""
    from_now_s = client.rng.choice([-YEARS_S, 0.02, 1800, YEARS_S, YEARS_S])
    condition = client.rng.choice([[], [], ["NX"], ["XX"]])
    unit_ms = 1 if command.startswith("P") else 1000
    at_s = client.world.clock.true_time() * command.endswith("AT") + from_now_s
    amount = int(at_s * 1000 / unit_ms) + 1
    amount_s = amount * unit_ms / 1000

    def effect(filters, outcome):
        old = filters.get(name)
        changes = old is not None and condition != (["NX"] if old.expiry else ["XX"])
        if not outcome.is_accepted():
            return
        outcome.expect(changes)
        if changes and from_now_s < 0:
            del filters[name]
        elif changes and command.endswith("AT"):
            old.expiry = Expiry(amount_s, amount_s, outcome.span)
        elif changes:
            earliest, latest = outcome.span.by_its_clock()
            old.expiry = Expiry(earliest + amount_s, latest + amount_s, outcome.span)

    commands = [(command, name, amount, *condition)]
    return Step(commands, effect, [name], rebinds=True, runs_alone=0 < from_now_s < YEARS_S)


@plans("PERSIST", weight=2)
def persist(command, client, name):
    def effect(filters, outcome):
        if outcome.is_accepted():
            outcome.expect(name in filters and filters[name].expiry is not None)
            if name in filters:
                filters[name].expiry = None

    return Step([(command, name)], effect, [name])


def reap(name):
    """Drops a filter that may be gone already."""

    def effect(filters, outcome):
        if outcome.is_accepted():
            del filters[name]

    return Step([("DEL", name)], effect, [name], runs_alone=True)


@plans("SAVE", "BGSAVE", weight=0.7)
def save(command, client, name):
    def effect(filters, outcome):
        outcome.is_accepted(also_excused=["already in progress"])

    return Step([(command,)], effect, [], runs_alone=True)
