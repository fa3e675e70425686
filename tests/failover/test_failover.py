"""Rounds of faults on any one of three nodes, under real Sentinels.

`FILTERD_FAILOVER_ROUNDS=200 pytest -s tests/failover -k lose_no_key` runs that many random ones, at
Sentinel's own pace, and holds the time to resume to its limit. FILTERD_FAILOVER_SEED picks others.
"""

import os
import random
import shutil
import signal
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import pytest
from cluster import DOWN_AFTER_S, PROGRAMS, Cluster, wait_until
from harness import ReplyError
from network import NODES, best_network
from workload import Workload

N_ROUNDS = int(os.environ.get("FILTERD_FAILOVER_ROUNDS", 0))
SEED = int(os.environ.get("FILTERD_FAILOVER_SEED", 1))
RESUME_LIMIT_S = 5
CUTS = ["cut node", "cut link"]

pytestmark = pytest.mark.skipif(not shutil.which("redis-sentinel"), reason="needs redis-sentinel")


class Fault(NamedTuple):
    kind: str
    victim: int = 0  # counted from the primary
    seconds: float | None = None  # None lasts until the others have carried on without it
    programs: tuple[str, ...] = PROGRAMS
    other_end: int = 1  # of a cut link, counted from the victim


FEW_FAULTS = [Fault("cut node"), Fault("kill", 0, 0.1, ("daemon",)), Fault("stop", 1, 0.3)]


def random_faults(n_rounds):
    rng = random.Random(SEED)
    return [
        Fault(
            rng.choice(["kill", "stop", *CUTS] * 2 + ["kill and wipe"]),
            rng.choice([0, 0, 0, 1, 2]),
            rng.choice([None, round(rng.uniform(0, 2 * DOWN_AFTER_S), 2)]),
            rng.choice([PROGRAMS, ("daemon",)]),
            rng.choice([1, 2]),
        )
        for _ in range(n_rounds)
    ]


@contextmanager
def inflicted(cluster, fault, node):
    network = cluster.network
    with ExitStack() as repairs:
        if fault.kind in CUTS:
            others = [i for i in (*NODES, network.CLIENTS) if i != node]
            for other in others if fault.kind == "cut node" else [(node + fault.other_end) % 3]:
                network.set_link(node, other, False)
                repairs.callback(network.set_link, node, other, True)
        for program in () if fault.kind in CUTS else fault.programs:
            if fault.kind == "stop":
                cluster.signal(program, node, signal.SIGSTOP)
                repairs.callback(cluster.signal, program, node, signal.SIGCONT)
            else:
                cluster.kill(program, node)
                repairs.callback(cluster.start, program, node)
        if fault.kind == "kill and wipe":
            shutil.rmtree(cluster.path("daemon", node, ""))
        yield


def await_writes(workload):
    began = time.time()
    wait_until("writes go through", lambda: workload.followed_at > began)


def play(cluster, workload, fault):
    await_writes(workload)
    with inflicted(cluster, fault, (cluster.settle() + fault.victim) % 3):
        time.sleep(DOWN_AFTER_S + 1 if fault.seconds is None else fault.seconds)
        if fault.seconds is None:
            await_writes(workload)
            time.sleep(0.3)
    check_after_settling(cluster, workload)


def check_after_settling(cluster, workload):
    cluster.settle()
    await_writes(workload)
    with workload.paused():
        wait_until("the tables are equal", lambda: tables_are_equal(cluster))
        for i in NODES:
            wait_until(f"node {i} answers", lambda i=i: workload.check_all(i))
    assert not workload.crashes


def tables_are_equal(cluster):
    first, *others = [cluster.tables(i) for i in NODES]
    return len(first) >= 3 and others == [first, first]


@contextmanager
def running(folder, *options, is_hurried=not N_ROUNDS):
    options = ["--threads", "2", "--snapshot-log-size", "64K", *options]
    with (
        closing(best_network()) as network,
        closing(Cluster(folder, network, is_hurried, options)) as cluster,
    ):
        cluster.start_all()
        with closing(Workload(cluster, SEED)) as workload:
            yield cluster, workload
        cluster.stop_cleanly()


def resume_times(cluster, workload):
    """From each verdict to the chosen node's first acknowledgement, unless another overtook it."""
    verdicts = cluster.verdicts()
    ends = [when for when, _ in verdicts[1:]] + [time.time()]
    return sorted(
        min([end, *(ack for ack in workload.acks[node] if ack > when)]) - when
        for (when, node), end in zip(verdicts, ends, strict=False)
    )


def test_rounds_lose_no_key(tmp_path):
    with running(tmp_path) as (cluster, workload):
        faults = random_faults(N_ROUNDS) or FEW_FAULTS
        if not cluster.network.can_cut:
            print("no right to make a namespace, so nodes are frozen where links would be cut")
            faults = [f._replace(kind="stop") if f.kind in CUTS else f for f in faults]
        for number, fault in enumerate(faults, 1):
            print(time.strftime("%T"), f"seed {SEED}, round {number}:", fault, flush=True)
            play(cluster, workload, fault)
            assert not workload.ledger.violations
        times = resume_times(cluster, workload)
    print(f"{len(faults)} rounds, {len(times)} failovers:", dict(workload.ledger.counts))
    print("seconds from a verdict to a write:", *(f"{seconds:.2f}" for seconds in times))
    assert max(times, default=0) <= RESUME_LIMIT_S if N_ROUNDS else times


@pytest.mark.skipif(not N_ROUNDS, reason="takes long: set FILTERD_FAILOVER_ROUNDS")
def test_overlapping_faults_and_forced_failovers_keep_every_key(tmp_path):
    """Any number of nodes may be down at once, but none loses its disk."""
    rng = random.Random(SEED)
    with running(tmp_path, is_hurried=True) as (cluster, workload):
        kinds = ["kill", "kill", "stop", *(CUTS if cluster.network.can_cut else [])]
        for number in range(1, N_ROUNDS + 1):
            repairs = {}
            for node in rng.choices(NODES, k=8):
                programs = rng.choice([PROGRAMS, ("daemon",)])
                fault = Fault(rng.choice(kinds), programs=programs, other_end=rng.choice([1, 2]))
                step = "repair" if node in repairs else rng.choice(["failover", fault, fault])
                print(time.strftime("%T"), f"round {number}, node {node}:", step, flush=True)
                if step == "repair":
                    repairs.pop(node).close()
                elif step == "failover":
                    with suppress(ReplyError):
                        cluster.ask("sentinel", node, "SENTINEL", "FAILOVER", "filterd")
                else:
                    repairs[node] = ExitStack()
                    repairs[node].enter_context(inflicted(cluster, fault, node))
                time.sleep(rng.choice([0, 0.1, 0.5, 1.5, 3, 4.5]))
            for repair in repairs.values():
                repair.close()
            check_after_settling(cluster, workload)
            assert not workload.ledger.violations


def test_rounds_catch_the_asynchronous_mode(tmp_path):
    with closing(best_network()) as network:
        if not network.can_cut:
            pytest.skip("needs the right to make a network namespace")
    with running(tmp_path, "--async-replica", "--min-replicas", "0") as (cluster, workload):
        for number, fault in enumerate(random_faults(N_ROUNDS) + FEW_FAULTS, 1):
            play(cluster, workload, fault)
            with workload.paused():
                workload.ledger.violations.clear()  # a stale answer is not yet a loss
                primary = cluster.settle()
                workload.check_all(primary)
                lost = [
                    line for line in workload.ledger.violations if f"node {primary} rep" in line
                ]
            if lost:
                print(f"round {number}, {fault}:", *lost, sep="\n")
                return
    pytest.fail("no key was lost, so the rounds prove nothing")
