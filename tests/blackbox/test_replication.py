"""Replicas: copying, following, and each rule that keeps a stale "absent" from being given."""

import random
import shutil
import time
from pathlib import Path

import pytest
from fake_clock import FakeClock
from faults import SmallDisk
from foreign_filters import Bloom, Cuckoo
from harness import FILTERD_STANDIN, ReplyError, encode, run
from nodes import LEASE_S, Cable, Node, code, eventually, tables
from test_records import packed
from test_tls import connect, pem, tls_args  # noqa: F401

FIXTURES = Path(__file__).parents[1] / "fixtures"
GUARDED = ("--min-replicas", 1)


@pytest.fixture
def node(serve, tmp_path):
    made = []

    def start(*args, **options):
        made.append(Node(serve, tmp_path / f"node-{len(made)}", *args, **options))
        return made[-1]

    return start


def replica_of(node, primary, *args, **options):
    replica = node("--replicaof", primary.address, *args, **options)
    replica.await_step()
    return replica


def words(first, count):
    return b"".join(i.to_bytes(8, "little") for i in range(first, first + count))


def write_mix(call, rng, n_steps):
    """Every kind of change, to a few names. Some are refused, as they would be anywhere."""

    def step():
        bloom, other, cuckoo = (
            f"b{rng.randrange(3)}",
            f"b{rng.randrange(3)}",
            f"c{rng.randrange(2)}",
        )
        keys = [rng.randrange(2000) for _ in range(rng.choice([1, 5, 300]))]
        return rng.choice(
            4 * [("BF.MADD", bloom, *keys), ("CF.INSERT", cuckoo, "ITEMS", *keys)]
            + [
                ("BF.MADD", "window", *keys),
                ("CF.DEL", cuckoo, keys[0]),
                ("FD.MERGE", "sum", "part"),
                ("BF.MADD", "part", *keys),
                ("FD.CLEAR", bloom),
                ("DEL", rng.choice([bloom, cuckoo])),
                ("RENAME", bloom, other),
                ("EXPIRE", bloom, 1000),
                ("PERSIST", bloom),
                ("BGSAVE",),
            ]
        )

    code(call, "FD.RESERVE", "window", "BLOOM", "CAPACITY", 500, "ERROR", 0.01, "WINDOW", 3600)
    for name in ("sum", "part"):
        code(call, "FD.RESERVE", name, "BLOOM", "CAPACITY", 400_000, "ERROR", 0.01)
    for _ in range(n_steps):
        steps = [step()] if rng.random() < 0.8 else [("MULTI",), step(), step(), step(), ("EXEC",)]
        for each in steps:
            code(call, *each)


def restore(call, name, source):
    cursor = 0
    while cursor := (reply := call("FD.DUMP", source, cursor))[0]:
        call("FD.RESTORE", name, cursor, reply[1])


def test_tables_are_equal_after_a_copy_every_kind_of_write_and_restarts(node):
    rng = random.Random(1)
    primary = node("--fsync", "no")
    write_mix(primary, rng, 60)
    replica = replica_of(node, primary, "--fsync", "no")
    assert tables(replica) == tables(primary) != {}
    write_mix(primary, rng, 200)
    restore(primary, "restored", "sum")
    primary("BF.ADD", "restored", "later")
    assert tables(replica) == tables(primary)
    assert replica.info("slave_repl_offset") == primary.info("master_repl_offset")

    replica.daemon.kill()
    write_mix(primary, rng, 40)
    restore(primary, "restored", "part")
    n_files = []
    for key in range(3):
        primary("BF.ADD", "restored", key)
        primary("SAVE")
        n_files.append(len(list(primary.directory.glob("filter-*"))))
    assert n_files[2] <= n_files[0]  # of those that are replaced, only the pushed one is kept
    run("check", replica.directory)
    replica.start()
    replica.await_step()
    assert (replica.info("copies_taken"), replica.info("links_resumed")) == ("0", "1")
    assert tables(replica) == tables(primary)

    primary("FLUSHALL")
    assert replica("DBSIZE") == 0


def test_a_replica_refuses_writes_and_says_what_it_is(node):
    primary = node()
    replica = replica_of(node, primary)
    primary("BF.ADD", "f", "x")
    for write in (("BF.ADD", "f", "y"), ("DEL", "f"), ("FLUSHALL",), ("EXPIRE", "f", 1)):
        assert code(replica, *write) == "READONLY"
    assert [code(replica, *c) for c in (("MULTI",), ("DEL", "f"), ("EXEC",))][2] == "READONLY"
    assert replica("BF.MEXISTS", "f", "x", "y") == [1, 0]
    position = primary("ROLE")[1]
    assert replica("ROLE") == [b"slave", b"127.0.0.1", primary.port, b"connected", position]
    assert primary("ROLE")[2] == [[b"127.0.0.1", b"%d" % replica.port, b"%d" % position]]
    assert primary("WAIT", 1, 0) == 1
    assert primary("WAIT", 2, 50) == 1
    assert code(replica, "WAIT", 1, 0) == "ERR"
    for bad in (("a\r\nrole:master", 1), ("a", 0), ("a", 65536), ("", 1)):
        assert code(primary, "REPLICAOF", *bad) == "ERR"
    for junk in (("FD.FOLLOW", "x"), ("FD.ACK", bytes(40)), ("FD.LOG", 1, 0), ("FD.FILE", 1, 1, 0)):
        assert code(primary, *junk) in ("ERR", "TRYAGAIN")


def test_a_silent_replica_is_dropped_only_after_its_lease_and_is_never_stale(node):
    primary = node()
    cable = Cable(primary)
    replica = replica_of(node, cable)
    primary("BF.ADD", "f", "x")
    other = primary.daemon.connect()
    with replica.stopped():
        cable.cut()
        start = time.monotonic()
        primary.call.send("BF.ADD", "f", "y")
        eventually(lambda: other("BF.EXISTS", "f", "y"))
        assert other("BF.ADD", "f", "y") == 0
        assert time.monotonic() - start > LEASE_S / 2  # "already there" waited too
        assert primary.call.read() == 1
    lookups = [("BF.EXISTS", "f", "y"), ("FD.MEXISTS", "f", "WIDTH", 8, words(0, 100_000))]
    lookups += [("BF.EXISTS", "missing", "y"), ("EXISTS", "f")]
    assert {code(replica, *lookup) for lookup in lookups} == {"MASTERDOWN"}
    assert [code(replica, *c) for c in (("MULTI",), lookups[0], ("EXEC",))][2] == "MASTERDOWN"
    assert replica("PING") == b"PONG"
    cable.mend()
    assert eventually(lambda: [replica("BF.EXISTS", "f", "y")]) == [1]
    assert replica.info("copies_taken") == "1"


def test_a_lookup_that_outlasts_the_lease_gets_an_error(node, tmp_path):
    primary, clock = node(), FakeClock(tmp_path)
    replica = replica_of(node, primary, env=clock.env())
    primary("BF.ADD", "f", "x")
    request = encode("FD.MEXISTS", "f", "WIDTH", 8, words(0, 100_000))
    replica.call.socket.sendall(request[:400_000])
    other = replica.daemon.connect()
    eventually(lambda: int(other.info()["keys_cpu"]) > 1000)
    clock.skip(60)  # as in a suspend
    eventually(lambda: other("BF.EXISTS", "f", "x"))
    replica.call.socket.sendall(request[400_000:])
    assert str(replica.call.read()).startswith("MASTERDOWN")


def test_a_restarted_primary_honours_its_leases_and_may_give_an_id_again(node):
    primary = node()
    cable = Cable(primary)
    replica = replica_of(node, cable)
    primary("BF.ADD", "old", "x")
    primary("DEL", "old")
    primary("SAVE")
    cable.cut()
    primary.restart()
    primary("CF.ADD", "f", "y")
    assert code(replica, "CF.EXISTS", "f", "y") == "MASTERDOWN"
    cable.mend()
    replica.await_step()
    replica.restart()
    replica.await_step()
    assert tables(replica) == tables(primary)


def test_failover_to_the_replica_that_is_behind_loses_nothing(node):
    old = node(*GUARDED)
    assert code(old, "BF.ADD", "f", "x") == code(old, "BF.EXISTS", "f", "x") == "NOREPLICAS"
    cables = [Cable(old), Cable(old)]
    behind, ahead = (node("--replicaof", cable.address, *GUARDED) for cable in cables)
    behind.await_step(), ahead.await_step()
    old("BF.ADD", "f", "both")
    cables[0].cut()
    old("BF.ADD", "f", "one")
    cables[1].cut()
    old.call.socket.sendall(b"BF.ADD f neither\n" * 2 + b"BF.EXISTS f x\n" * 3)  # two pools
    codes = [str(old.call.read()).split()[0] for _ in range(5)]
    assert codes == ["UNCONFIRMED"] * 2 + ["NOREPLICAS"] * 3
    assert code(old, "BF.EXISTS", "f", "x") == "NOREPLICAS"

    for each in (("MULTI",), ("SLAVEOF", "NO", "ONE"), ("EXEC",)):
        behind(*each)
    assert behind.info("role") == "master"
    assert code(behind, "BF.EXISTS", "f", "one") == "NOREPLICAS"
    ahead.follow(behind)
    assert eventually(lambda: behind("BF.MADD", "f", "both", "one", "new")) == [0, 0, 1]
    assert ahead.info("copies_taken") == "1"

    old.restart()
    assert code(old, "BF.ADD", "f", "x") == code(old, "BF.EXISTS", "f", "new") == "NOREPLICAS"
    old.follow(behind)
    assert eventually(lambda: old("BF.MEXISTS", "f", "new", "neither")) == [1, 0]
    assert tables(old) == tables(behind) == eventually(lambda: tables(ahead))
    behind.restart()  # with --replicaof
    assert behind.info("role") == "master"


def test_a_replica_keeps_its_promise_to_a_primary_that_lives_on(node):
    old = node(*GUARDED)
    first, second = (node("--replicaof", old.address, *GUARDED) for _ in range(2))
    first.await_step(), second.await_step()
    first("REPLICAOF", "NO", "ONE")
    second.follow(first)
    eventually(lambda: first("BF.ADD", "f", "x"))
    assert code(old, "BF.EXISTS", "f", "x") == "NOREPLICAS"


def test_a_term_that_began_on_stale_greetings_outranks_no_later_one(node, tmp_path):
    clock = FakeClock(tmp_path)
    clock.set_error(3600)
    old = node(*GUARDED, env=clock.env())
    cable = Cable(old)
    first, second = node("--replicaof", cable.address, *GUARDED), replica_of(node, old, *GUARDED)
    first.await_step()
    second.daemon.kill(), cable.cut()
    assert code(old, "BF.ADD", "f", "unconfirmed") == "UNCONFIRMED"
    old.restart()
    cable.mend()
    eventually(lambda: old.info("connected_slaves") == "1")
    time.sleep(0.1)
    with old.stopped():  # with a greeting in its socket
        second.start()
        second("REPLICAOF", "NO", "ONE")
        first.follow(second)
        eventually(lambda: second("BF.ADD", "f", "x"))
    time.sleep(0.2)
    second.daemon.kill()
    first.follow(old)
    assert eventually(lambda: old("BF.MEXISTS", "f", "x", "unconfirmed")) == [1, 0]


def test_a_promoted_replica_waits_out_its_sibling(node):
    old = node()
    first, second = replica_of(node, old), replica_of(node, old)
    old.daemon.kill()
    first("REPLICAOF", "NO", "ONE")
    assert first("BF.ADD", "f", "x") == 1
    assert code(second, "BF.EXISTS", "f", "x") == "MASTERDOWN"
    second.follow(first)
    assert eventually(lambda: [second("BF.EXISTS", "f", "x")]) == [1]
    assert second.info("copies_taken") == "1"


@pytest.mark.parametrize("loss", ["wiped", "older"])
@pytest.mark.parametrize("guard", [(), GUARDED])
def test_a_primary_that_lost_data_gets_it_back_from_a_replica(node, tmp_path, loss, guard):
    primary = node(*guard)
    replica = replica_of(node, primary, *guard)
    primary("BF.ADD", "f", "early")
    shutil.copytree(primary.directory, tmp_path / "backup")
    primary("BF.ADD", "f", "late")
    primary.daemon.kill()
    shutil.rmtree(primary.directory)
    if loss == "older":
        shutil.copytree(tmp_path / "backup", primary.directory)
    primary.start()
    eventually(lambda: primary.info("connected_slaves") == "1")
    assert eventually(lambda: [primary("BF.EXISTS", "f", "late")]) == [1]
    assert primary("BF.ADD", "f", "later") == replica("BF.EXISTS", "f", "later") == 1


@pytest.mark.parametrize("loss", ["wiped", "older"])
def test_a_primary_that_lost_data_and_went_on_refuses_until_one_side_is_chosen(
    node, tmp_path, loss
):
    primary = node()
    replica = replica_of(node, primary)
    primary("BF.ADD", "f", "early")
    shutil.copytree(primary.directory, tmp_path / "backup")
    primary("BF.ADD", "f", "late")
    primary.daemon.kill()
    shutil.rmtree(primary.directory)
    if loss == "older":
        shutil.copytree(tmp_path / "backup", primary.directory)
    with replica.stopped():
        primary.start()
        primary("BF.MADD", "other", *range(100))
    eventually(lambda: " kept" in str(replica.info("replication_problem")))
    for each in (("BF.EXISTS", "f", "late"), ("BF.ADD", "f", "late")):
        assert code(primary, *each) == "MASTERDOWN"
    if loss == "older":
        replica.follow(primary)
        assert eventually(lambda: replica("BF.MEXISTS", "other", 1, 2)) == [1, 1]
    else:
        replica("REPLICAOF", "NO", "ONE")
        assert replica("BF.MEXISTS", "f", "early", "late") == [1, 1]
        assert code(primary, "BF.EXISTS", "f", "late") == "MASTERDOWN"
        primary("REPLICAOF", "NO", "ONE")
    assert eventually(lambda: primary("BF.MEXISTS", "other", 1, 2)) == [1, 1]


def test_a_mistyped_replicaof_stops_no_other_daemon_and_can_be_undone(node):
    first, empty = node(), node()
    replica = replica_of(node, first)
    first("BF.ADD", "f", "x")
    replica.follow(empty)
    eventually(lambda: " kept" in str(replica.info("replication_problem")))
    assert empty("BF.EXISTS", "f", "x") == 0
    replica.follow(first)
    for wrong in (first, replica):
        first.follow(wrong)
        assert code(first, "BF.EXISTS", "f", "x") == "MASTERDOWN"
    first("REPLICAOF", "NO", "ONE")
    assert eventually(lambda: [replica("BF.EXISTS", "f", "x")]) == [1]


def test_a_replica_outlasts_any_number_of_restarts_of_its_primary(node):
    primary = node("--fsync", "no")
    replica = replica_of(node, primary)
    primary("BF.ADD", "f", "x")
    with replica.stopped():
        for _ in range(33):
            primary.restart()
    eventually(lambda: replica.info("links_resumed") == "1", 5)


def test_a_replica_needs_the_files_that_its_primary_loads(node, tmp_path):
    run("build", "-o", tmp_path / "words.flt", "-", stdin=b"oak\nash\n")
    load = ("--load", f"words={tmp_path / 'words.flt'}")
    primary = node(*load)
    replica = node("--replicaof", primary.address)
    eventually(lambda: "--load" in str(replica.info("replication_problem")), 5)
    assert code(replica, "BF.EXISTS", "words", "oak") == "LOADING"
    replica.daemon.kill()
    replica.start(*load, "--load", f"more={tmp_path / 'words.flt'}")
    assert eventually(lambda: [replica("BF.EXISTS", "words", "oak")]) == [1]


def test_a_replica_that_is_behind_gives_no_backup_and_no_list_of_names(node, tmp_path):
    primary = node()
    cable = Cable(primary)
    replica = replica_of(node, cable)
    cable.cut()
    primary("BF.ADD", "f", "x")
    assert (
        b"MASTERDOWN"
        in run("backup", "--server", replica.address, tmp_path / "b", status=None).stderr
    )
    assert {code(replica, *c) for c in (("KEYS", "*"), ("SCAN", 0), ("DBSIZE",))} == {"MASTERDOWN"}
    assert [code(replica, *c) for c in (("MULTI",), ("DBSIZE",), ("EXEC",))][2] == "MASTERDOWN"


def test_a_first_copy_that_a_crash_cut_short_is_not_promoted(node):
    primary = node()
    primary("FD.RESERVE", "f", "BLOOM", "CAPACITY", 1_000_000, "ERROR", 0.01)
    primary("FD.MADD", "f", "WIDTH", 8, words(0, 100_000))
    cable = Cable(primary)
    cable.budget_bytes = 300_000
    replica = node("--replicaof", cable.address)
    eventually(lambda: not cable.whole.is_set())
    replica.restart()
    with pytest.raises(ReplyError, match="no whole copy"):
        replica("REPLICAOF", "NO", "ONE")


def test_version_1_data_imported_filters_and_receipts_are_followed(node, serve, tmp_path):
    primary = Node(serve, shutil.copytree(FIXTURES / "v1" / "data", tmp_path / "v1"))
    old = [b"%d" % i for i in range(200)]
    Cuckoo(old).load(primary, "copied")
    replica = replica_of(node, primary)
    Bloom(old).load(primary, "bloom"), Cuckoo(old).load(primary, "cuckoo")
    for name in ("copied", "cuckoo"):
        assert primary("CF.DEL", name, old[0]) == 1
    for name in ("copied", "cuckoo", "bloom"):
        primary("FD.MADD", name, "WIDTH", 8, words(0, 1000))
        assert all(replica("BF.MEXISTS", name, *old[1:]))
    primary("FD.RESERVE", "words", "BLOOM", "CAPACITY", 100, "ERROR", 0.01, "KEYS", "words:2")
    texts = [b"one two three %d" % i for i in range(100)]
    primary("FD.MADD", "words", *packed(texts), "MAXSEEN", 0.9, "RECEIPTS", words(0, 100))
    assert tables(replica) == tables(primary)
    replica.restart()
    replica.await_step()
    assert tables(replica) == tables(primary)


def test_the_old_copy_stays_until_the_new_one_is_whole(node):
    primary, replica = node(), node()
    primary("FD.RESERVE", "new", "BLOOM", "CAPACITY", 1_000_000, "ERROR", 0.01)
    primary("FD.MADD", "new", "WIDTH", 8, words(0, 100_000))
    replica("BF.ADD", "old", "x")
    cable = Cable(primary)
    cable.budget_bytes = 300_000
    replica.follow(cable)
    eventually(lambda: not cable.whole.is_set())
    assert code(replica, "BF.EXISTS", "new", "x") == "LOADING"
    assert replica.info("slave_priority") == "0"
    with pytest.raises(ReplyError, match="no whole copy"):
        replica("REPLICAOF", "NO", "ONE")
    replica.restart()
    assert replica.info("db0").startswith("keys=1,")
    cable.mend()
    replica.await_step()
    assert tables(replica) == tables(primary)
    assert not (replica.directory / "incoming").exists()


def test_a_start_finishes_a_swap_that_a_crash_cut_short(node):
    source, target = node(), node()
    source("BF.ADD", "new", "x")
    target("BF.ADD", "old", "x")
    target("SAVE")
    target.daemon.kill(), source.daemon.kill()
    shutil.copytree(source.directory, target.directory / "arrived")
    (target.directory / "snapshot").unlink()
    target.start()
    assert target("KEYS", "*") == [b"new"]


def test_a_replica_without_the_memory_falls_out_of_step_and_says_why(node):
    primary = node()
    replica = replica_of(node, primary, "--max-memory", "4MiB")
    for each in (("MULTI",), ("BF.ADD", "f", "x"), ("BF.RESERVE", "big", 0.01, 10**7), ("EXEC",)):
        primary(*each)
    assert code(replica, "BF.EXISTS", "f", "x") in ("LOADING", "MASTERDOWN")
    eventually(lambda: "--max-memory" in str(replica.info("replication_problem")))
    eventually(lambda: replica.info("slave_priority") == "0")
    assert primary("BF.ADD", "f", "y") == 1
    replica.daemon.kill()
    replica.start("--max-memory", "64MiB")
    replica.await_step()
    assert tables(replica) == tables(primary)


def test_a_replica_that_cannot_load_its_copy_refuses_save(node):
    primary = node()
    primary("BF.RESERVE", "big", 0.01, 10**7)
    replica = node("--replicaof", primary.address, "--max-memory", "4MiB")
    eventually(lambda: "--max-memory" in str(replica.info("replication_problem")))
    assert code(replica, "SAVE") == "ERR"


def test_a_replica_with_the_same_memory_follows_a_drop_that_made_room_for_a_push(node, tmp_path):
    run("build", "-o", tmp_path / "f", "--capacity", 10**7, "--error", 0.01, stdin=b"x\n")
    primary = node("--max-memory", "24MiB")
    primary("BF.RESERVE", "f", 0.01, 10**7)
    replica = replica_of(node, primary, "--max-memory", "24MiB", "--async-replica")
    replica.daemon.kill()
    primary("DEL", "f")
    run("push", "--server", primary.address, "f", tmp_path / "f")
    replica.start()
    eventually(lambda: replica("BF.EXISTS", "f", "x"), 10)


def test_a_fast_clock_on_a_replica_hides_nothing(node, tmp_path):
    primary, clock = node(), FakeClock(tmp_path)
    clock.set_error(7200)
    primary("FD.RESERVE", "copied", "BLOOM", "CAPACITY", 100, "ERROR", 0.01, "WINDOW", 600)
    primary("BF.ADD", "copied", "x")
    primary("BF.ADD", "dated", "x")
    primary("EXPIRE", "dated", 600)
    replica = replica_of(node, primary, env=clock.env())
    primary("FD.RESERVE", "logged", "BLOOM", "CAPACITY", 100, "ERROR", 0.01, "WINDOW", 600)
    primary("BF.ADD", "logged", "x")
    assert [replica("BF.EXISTS", name, "x") for name in ("copied", "dated", "logged")] == [1] * 3


def test_expiry_and_windows_follow_the_primary_and_go_on_after_a_promotion(node):
    primary = node()
    replica = replica_of(node, primary)
    primary("FD.RESERVE", "w", "BLOOM", "CAPACITY", 100, "ERROR", 0.01, "WINDOW", 1)
    for name, ms in (("soon", 50), ("later", 2500)):
        primary("BF.ADD", name, "x")
        primary("PEXPIRE", name, ms)
    primary("BF.ADD", "w", "x")
    eventually(lambda: not replica("EXISTS", "soon") and not replica("BF.EXISTS", "w", "x"))
    eventually(lambda: tables(replica) == tables(primary))
    replica("REPLICAOF", "NO", "ONE")
    eventually(lambda: replica.info("expired_keys") == "1")
    assert replica("KEYS", "*") == [b"w"]


def test_a_filter_that_expired_while_the_primary_was_down_troubles_no_promotion(node, tmp_path):
    clock = FakeClock(tmp_path)
    primary = node(env=clock.env())
    primary("BF.ADD", "f", "old")
    primary("EXPIRE", "f", 600)
    primary.daemon.kill()
    clock.skip(1000)
    primary.start()
    replica = replica_of(node, primary, env=clock.env())
    primary("BF.ADD", "f", "new")  # which leaves the marker of an early expiry
    replica("REPLICAOF", "NO", "ONE")
    replica("BF.ADD", "g", "x")
    assert replica("BF.MEXISTS", "f", "old", "new") == [0, 1]
    assert sorted(replica("KEYS", "*")) == [b"f", b"g"]


def test_an_asynchronous_replica_holds_nothing_up_and_may_be_stale(node):
    primary = node()
    cable = Cable(primary)
    replica = replica_of(node, cable, "--async-replica")
    cable.cut()
    assert primary("BF.ADD", "f", "x") == 1
    assert primary.info("replicas_dropped") == "0"
    assert (replica("BF.EXISTS", "f", "x"), primary("WAIT", 1, 30)) == (0, 0)
    cable.whole.set()
    assert (primary("WAIT", 1, 0), replica("BF.EXISTS", "f", "x")) == (1, 1)


def test_a_replica_answers_from_its_own_card(node):
    primary = node()
    replica = replica_of(node, primary, "--engine", "gpu", binary=FILTERD_STANDIN)
    primary("FD.RESERVE", "f", "BLOOM", "CAPACITY", 5000, "ERROR", 0.01)
    for first in range(0, 24_000, 2000):  # it grows twice
        primary("FD.MADD", "f", "WIDTH", 8, words(first, 2000))
        lookup = ("FD.MEXISTS", "f", "WIDTH", 8, words(0, first + 4000))
        assert replica(*lookup) == primary(*lookup)
    before = int(replica.info("keys_gpu"))
    eventually(lambda: replica(*lookup) and int(replica.info("keys_gpu")) > before)
    assert replica(*lookup) == primary(*lookup)


def test_large_adds_reach_a_replica_and_its_card_before_their_reply(node):
    primary = node("--fsync", "no")
    replica = replica_of(node, primary, "--fsync", "no", "--engine", "gpu", binary=FILTERD_STANDIN)
    for turn, last in enumerate([("DEL", "b"), ("FD.CLEAR", "b"), ("PING",)]):
        keys = ("WIDTH", 8, words(turn * 50_000, 50_000))
        for name in "ab":
            code(primary, "FD.RESERVE", name, "BLOOM", "CAPACITY", 400_000, "ERROR", 0.01)
        for each in ("MULTI",), ("FD.MADD", "b", *keys), last, ("FD.MADD", "a", *keys), ("EXEC",):
            primary(*each)
        assert replica("FD.MEXISTS", "a", *keys) == b"\xff" * 6250
    assert tables(replica) == tables(primary)


def test_a_commit_larger_than_a_frame_arrives_whole(node):
    primary = node("--fsync", "no")
    for name in ("a", "b"):
        primary("FD.RESERVE", name, "BLOOM", "CAPACITY", 11_000_000, "ERROR", 0.01)
    primary("FD.MADD", "a", "WIDTH", 8, random.Random(1).randbytes(8 << 20))
    replica = replica_of(node, primary, "--fsync", "no")
    before = int(primary.info("master_repl_offset"))
    for each in (("MULTI",), ("FD.MERGE", "b", "a"), ("EXEC",)):
        primary(*each)
    assert int(primary.info("master_repl_offset")) - before > 12 << 20
    assert eventually(lambda: tables(replica)) == tables(primary)


def test_a_replica_whose_place_in_the_log_is_gone_takes_a_new_copy(node):
    primary = node()
    replica = replica_of(node, primary, "--async-replica")
    replica.daemon.kill()
    primary("BF.ADD", "f", "x")
    primary("SAVE")
    primary.restart()
    replica.start()
    eventually(lambda: replica("BF.EXISTS", "f", "x"))
    assert replica.info("copies_taken") == "1"


def test_a_replica_with_a_full_disk_says_so_and_catches_up_later(node, serve, tmp_path):
    primary, disk = node(), SmallDisk(tmp_path)
    primary("FD.RESERVE", "f", "BLOOM", "CAPACITY", 1_000_000, "ERROR", 0.01)
    disk.resize(1 << 20)
    replica = Node(serve, disk.root, "--replicaof", primary.address, env=disk.environment())
    replica.await_step()
    primary("FD.MADD", "f", "WIDTH", 8, words(0, 200_000))
    assert code(replica, "BF.EXISTS", "f", "x") == "MASTERDOWN"
    eventually(lambda: "No space left" in str(replica.info("replication_problem")))
    disk.resize(64 << 20)
    replica.await_step()
    assert tables(replica) == tables(primary)
    assert replica.info("replication_problem") is None


def test_a_blank_replica_does_not_vouch_for_a_primary_that_returns(node):
    old = node(*GUARDED)
    replica_of(node, old, *GUARDED).daemon.kill()
    old.restart()
    blank = node("--replicaof", old.address, *GUARDED)
    time.sleep(LEASE_S + 0.5)
    assert (code(old, "BF.EXISTS", "f", "x"), blank.info("slave_priority")) == ("NOREPLICAS", "0")


def test_replicas_and_their_backups_use_the_passwords_and_tls(serve, pem, tmp_path):  # noqa: F811
    for name in ("admin", "lookup"):
        (tmp_path / name).write_text(name)
    access = [*tls_args(pem), "--tls-client-ca", pem / "server"]

    def start(name, password, *args):
        files = ("--data-dir", tmp_path / f"{name}-data", "--password-file", tmp_path / password)
        daemon = serve(*access, *files, *args)
        call = connect(daemon, pem, "server")
        call("AUTH", password)
        return daemon, call

    primary, call = start("primary", "admin", "--lookup-password-file", tmp_path / "lookup")
    call("BF.ADD", "f", "x")
    replica, follower = start("replica", "admin", "--replicaof", primary.address)
    _, outsider = start("outsider", "lookup", "--replicaof", primary.address)
    eventually(lambda: follower("BF.EXISTS", "f", "x"))
    eventually(lambda: "NOPERM" in outsider.info().get("replication_problem", ""))
    call("AUTH", "lookup")
    for each in (("FD.ACK", ""), ("FD.LOG", 0, 0), ("FD.FILE", 0, 0, 0), ("SLAVEOF", "NO", "ONE")):
        assert code(call, *each) == "NOPERM"

    tls = [x for flag in ("--tls-ca", "--tls-cert", "--tls-key") for x in (flag, pem / "server")]
    password = ("--password-file", tmp_path / "admin")
    run("backup", "--server", replica.address, *tls, *password, tmp_path / "backup")
    assert Node(serve, tmp_path / "backup")("BF.EXISTS", "f", "x") == 1


def test_a_replica_whose_disk_hangs_is_dropped_and_loses_its_priority(node, serve, tmp_path):
    primary, disk = node(), SmallDisk(tmp_path)
    replica = Node(serve, disk.root, "--replicaof", primary.address, env=disk.environment())
    replica.await_step()
    with disk.stalled():
        assert primary("BF.ADD", "f", "x") == 1
        primary("SAVE")
        assert code(replica, "BF.EXISTS", "f", "x") == "MASTERDOWN"
        assert replica.info("slave_priority") == "0"
    assert eventually(lambda: [replica("BF.EXISTS", "f", "x")]) == [1]
