"""Placing, starting, finding and stopping a set of shards."""

import contextlib
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Any

import ray
from ray._private.state import available_resources_per_node
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from .._errors import ShardError
from .._interface import BaseClient
from .._key_types import has_records
from .._native import require
from .._packed import Argument
from ._shard import Shard
from ._sharded import ShardedFilter
from ._supervisor import Identity, Status, Supervisor, find_program, read_identity, write_identity

_NAMESPACE = "filterd"
_STOP_TIMEOUT_S = 60
_MIN_MEMORY_BYTES = 1 << 26
# A shard's count of keys is binomial. One in 1e9 is this many deviations over its mean.
_HEADROOM_DEVIATIONS = 6
# A worker makes itself nicer as it starts, which takes privilege to undo.
_ACTOR_ENVIRONMENT = {"env_vars": {"RAY_worker_niceness": "0"}}
_FILTERS_SHARE = 0.8  # of a shard's memory, as a daemon takes of a machine's

Node = dict[str, Any]
# The shards on a node's disk, each with the size and time of its files.
Holdings = dict[Identity, dict[str, tuple[int, int]]]


class Cluster(BaseClient[ShardedFilter]):
    """From start() or connect(). close() leaves the shards running, and stop() does not."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards

    def close(self) -> None:
        for shard in self._shards:
            shard.close()

    def status(self) -> list[Status]:
        """Each shard's address and process id, or why it is down."""
        return [shard.status() for shard in self._shards]

    def stop(self) -> None:
        """Stops the daemons and their actors. The data stays."""
        self.close()
        stops = [shard.actor.stop.remote() for shard in self._shards]
        ray.wait(stops, num_returns=len(stops), timeout=_STOP_TIMEOUT_S)
        _kill(self._shards)

    def _named(self, name: str) -> ShardedFilter:
        return ShardedFilter(self._shards, name)

    def _create(self, name: str, kind: str, capacity: int, options: list[Argument]) -> bool:
        key_type = str(options[options.index("KEYS") + 1])
        if has_records(key_type):
            require(f"a sharded {key_type} filter")
        if self._named(name)._find_parts():
            return False
        mean = max(capacity, 0) / len(self._shards)
        share = math.ceil(mean + _HEADROOM_DEVIATIONS * math.sqrt(mean))

        def create(shard: Shard) -> bool:
            part = shard.part_name(name)
            return shard.call(lambda client: client._create(part, kind, share, options))

        # The first shard decides between two clients that make one name.
        if not create(self._shards[0]):
            return False
        try:
            for shard in self._shards[1:]:
                create(shard)
        except BaseException:
            with contextlib.suppress(ShardError):
                self.drop(name)
            raise
        return True

    def _await_start(self, timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        for shard in self._shards:
            while True:
                left_s = deadline - time.monotonic()
                try:
                    status = ray.get(shard.actor.status.remote(), timeout=max(left_s, 0))
                except GetTimeoutError:
                    raise ShardError(f"{shard} did not start within {timeout_s} s") from None
                if status.endpoint:
                    break
                if status.failure:
                    raise ShardError(f"{shard} did not start: {status.failure}")
                time.sleep(0.05)


def start(
    name: str,
    n_shards: int,
    data_dir: str | Path,
    *,
    gpus_per_shard: float | None = None,
    memory_per_shard: int | None = None,
    binary: str | Path = "filterd",
    options: Sequence[str] = (),
    timeout_s: float = 3600,
) -> Cluster:
    """Starts a daemon for each shard, which outlives this job, and waits until all serve.

    Shard i lives in `data_dir`/`name`/shard-i on its node. If the nodes hold such directories, they
    must hold all `n_shards` of one cluster. A shard takes one GPU, if the cluster has any.
    `memory_per_shard` is the bytes that it asks of Ray, and keeps within. `options` go to
    `filterd serve`.
    """
    if n_shards < 1 or not Path(data_dir).is_absolute() or name != Path(name).name or not name:
        raise ValueError("a cluster needs a shard, an absolute data_dir and a name with no slash")
    if memory_per_shard is not None and memory_per_shard < _MIN_MEMORY_BYTES:
        raise ValueError(f"memory_per_shard is in bytes, {_MIN_MEMORY_BYTES} or more")
    with contextlib.suppress(ValueError):
        ray.get_actor(f"{name}/0", _NAMESPACE)
        raise ShardError(f"{name!r} is running: use connect()")
    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call, unused-ignore]
    if gpus_per_shard is None:
        gpus_per_shard = 1 if any(node["Resources"].get("GPU") for node in nodes) else 0

    # Nodes that cannot run a shard are asked too, or their data would be replaced by empty shards.
    root = Path(data_dir, name)
    held = _results([_run_on(node, _survey, root) for node in nodes])
    is_new = not any(held)
    identities = _identities(held, n_shards, root)
    reachable: Sequence[Container[Identity]] = [identities] * len(nodes) if is_new else held
    homes = _place(identities, nodes, reachable, gpus_per_shard, memory_per_shard or 0)
    memories = _divide_memory(homes, memory_per_shard, "--config" in " ".join(options))
    _results([_run_on(node, find_program, str(binary)) for node in homes])
    folders = [root / f"shard-{index}" for index in range(n_shards)]
    if is_new:
        rows = zip(homes, folders, identities, strict=True)
        _results([_run_on(node, write_identity, *rest) for node, *rest in rows])

    shards: list[Shard] = []
    try:
        for identity, node, folder in zip(identities, homes, folders, strict=True):
            memory_bytes, limit = memories[node["NodeID"]]
            host = node["NodeManagerAddress"]
            # A node that restarts has a new id, but the same address and disk.
            supervisor: Any = ray.remote(Supervisor)
            actor = supervisor.options(
                name=f"{name}/{identity.index}",
                namespace=_NAMESPACE,
                lifetime="detached",
                max_restarts=-1,
                num_cpus=0,
                num_gpus=gpus_per_shard,
                memory=memory_bytes,
                runtime_env=_ACTOR_ENVIRONMENT,
                resources={f"node:{host}": 0.001},
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
            ).remote(identity, folder, host, str(binary), [*limit, *options], gpus_per_shard > 0)
            shards.append(Shard(actor, identity))
        Cluster(shards)._await_start(timeout_s)
    except BaseException:
        _kill(shards)
        raise
    return Cluster(shards)


def connect(name: str, n_shards: int | None = None) -> Cluster:
    """Finds the shards that any job of this Ray cluster started."""
    try:
        first: Any = ray.get_actor(f"{name}/0", _NAMESPACE)
        found = _results([first.status.remote()], _STOP_TIMEOUT_S)[0].identity
        actors = [ray.get_actor(f"{name}/{i}", _NAMESPACE) for i in range(found.n_shards)]
    except ValueError:
        raise ShardError(f"the shards of {name!r} are not all running") from None
    if n_shards not in (None, found.n_shards):
        raise ShardError(f"{name!r} has {found.n_shards} shards, not {n_shards}")
    identities = [Identity(found.cluster_id, i, found.n_shards) for i in range(found.n_shards)]
    return Cluster(list(map(Shard, actors, identities)))


def _kill(shards: Sequence[Shard]) -> None:
    for shard in shards:
        ray.kill(shard.actor)
        with contextlib.suppress(ShardError):
            shard.status()  # fails once the actor is dead, and its name is free


def _run_on(node: Node, work: Callable[..., object], *args: object) -> Any:
    there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    task: Any = ray.remote(work)
    return task.options(num_cpus=0, scheduling_strategy=there).remote(*args)


def _results(tasks: list[Any], timeout_s: float | None = None) -> list[Any]:
    try:
        return list(ray.get(tasks, timeout=timeout_s))
    except RayError as error:
        raise ShardError(str(getattr(error, "cause", error))) from error


def _survey(root: Path) -> Holdings:
    held = {}
    for folder in root.glob("shard-*"):
        identity = read_identity(folder)
        if not identity or folder.name != f"shard-{identity.index}":
            raise ShardError(f"{folder} does not hold the shard that it is named for")
        files = {path.name: path.stat() for path in folder.iterdir()}
        held[identity] = {name: (stat.st_size, stat.st_mtime_ns) for name, stat in files.items()}
    return held


def _identities(held: list[Holdings], n_shards: int, root: Path) -> list[Identity]:
    """Those that the nodes hold, or new ones if they hold none."""
    found = {identity for identities in held for identity in identities}
    some = next(iter(found), Identity(secrets.token_hex(8), 0, n_shards))
    if some.n_shards != n_shards:
        raise ShardError(f"{root} holds a cluster of {some.n_shards} shards, not {n_shards}")
    wanted = [Identity(some.cluster_id, index, n_shards) for index in range(n_shards)]
    if not found.issubset(wanted):
        raise ShardError(f"{root} holds the shards of more than one cluster")
    missing = [identity.index for identity in wanted if identity not in found]
    if found and missing:
        raise ShardError(f"no live node has {root}/shard-{missing[0]}")
    for identity in wanted:
        # On a shared file system, all nodes see one copy. Of two, one lacks the later keys.
        copies = [holdings[identity] for holdings in held if identity in holdings]
        if any(copy != copies[0] for copy in copies):
            raise ShardError(
                f"the nodes hold different copies of {root}/shard-{identity.index}: "
                "remove all but the newest"
            )
    return wanted


def _place(
    identities: list[Identity],
    nodes: list[Node],
    held: Sequence[Container[Identity]],
    gpus_per_shard: float,
    memory_bytes: int,
) -> list[Node]:
    """Each shard goes to the least used of the nodes that have its data and room for it."""
    need = "GPU" if gpus_per_shard else "CPU"  # a head node with neither is not for work
    n_placed: Counter[int] = Counter()
    homes = []
    for identity in identities:
        fits = [
            at
            for at, node in enumerate(nodes)
            if identity in held[at]
            and node["Resources"].get(need)
            and (n_placed[at] + 1) * gpus_per_shard <= node["Resources"].get("GPU", 0)
            and (n_placed[at] + 1) * memory_bytes <= node["Resources"].get("memory", 0)
        ]
        if not fits:
            raise ShardError(
                f"no node has room for shard {identity.index} ({gpus_per_shard} GPUs, "
                f"{memory_bytes} bytes), of those that can reach its data"
            )
        chosen = min(fits, key=n_placed.__getitem__)
        n_placed[chosen] += 1
        homes.append(nodes[chosen])
    return homes


def _divide_memory(
    homes: list[Node], memory_per_shard: int | None, has_config: bool
) -> dict[str, tuple[int, list[str]]]:
    """For each node: the bytes that a shard there asks of Ray, and the option that limits it."""
    free = available_resources_per_node()  # type: ignore[no-untyped-call, unused-ignore]
    n_shards = Counter(node["NodeID"] for node in homes)
    shares = {}
    for node in homes:
        node_id = node["NodeID"]
        if memory_per_shard:
            asked, limit = memory_per_shard, _FILTERS_SHARE * memory_per_shard
        else:
            # To ask for all would shut out the tasks that feed the shards, and other clusters.
            asked = free.get(node_id, {}).get("memory", 0) / 2 / n_shards[node_id]
            is_divided = n_shards[node_id] > 1 and not has_config  # a flag would override the file
            limit = node["Resources"].get("memory", 0) / n_shards[node_id] if is_divided else 0
        shares[node_id] = int(asked), ["--max-memory", str(int(limit))] if limit else []
    return shares
