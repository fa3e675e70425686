"""Files that earlier versions wrote still open, and give the answers that they gave then.

Never change a folder in tests/fixtures. After a change of format, add one:
    python3 tests/blackbox/test_fixtures.py tests/fixtures/NAME
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from crash_model import FAR_FUTURE_MS, copy_filter, transact
from harness import Daemon, run

FOLDERS = sorted(path.parent for path in Path(__file__).parents[1].glob("fixtures/*/answers.json"))
UNSALTED = Path(__file__).parents[1] / "fixtures" / "v2"
# Each is a text, a hex and an int key. Every filter holds at least MEMBERS.
KEYS = [f"{i:016}" for i in range(1000)]
MEMBERS, LATER = KEYS[:100], KEYS[100:160]
FIELDS = ["kind", "key_type", "key_bytes", "capacity", "layers", "keys", "window_seconds"]
BUILDS = {
    "bloom-text": ["--error", 0.1],
    "bloom-int-staged": ["--keys", "int", "--error", 1e-9],
    "cuckoo-hex-8-bit": ["--kind", "cuckoo", "--keys", "hex", "--error", 0.1],
    "cuckoo-text-32-bit": ["--kind", "cuckoo", "--error", 1e-6],
}


def as_text(value):
    return value.decode() if isinstance(value, bytes) else str(value)


def answers(connection):
    found = {}
    for name in sorted(name.decode() for name in connection("KEYS", "*")):
        info = connection.fields("FD.INFO", name)
        present = connection("BF.MEXISTS", name, *KEYS)
        assert all(present[: len(MEMBERS)]), name
        found[name] = {
            "info": " ".join(as_text(info[field]) for field in FIELDS),
            "expires_at_ms": connection("PEXPIRETIME", name),
            "present": f"{sum(bit << i for i, bit in enumerate(present)):x}",
        }
        if info["window_norenew"]:
            found[name]["norenew"] = True
        if info["kind"] == b"cuckoo":
            found[name]["copies"] = connection("CF.COUNT", name, MEMBERS[0])
    return found


def loads(folder):
    return [word for path in folder.glob("*.flt") for word in ("--load", f"{path.stem}={path}")]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_earlier_files_give_the_same_answers(folder, tmp_path, serve):
    data = shutil.copytree(folder / "data", tmp_path / "data")
    assert b"is sound" in run("check", data).stdout
    for is_first in (True, False):  # the second start reads this version's snapshot of it all
        daemon = serve("--data-dir", data, "--engine", "cpu", *loads(folder))
        with contextlib.closing(daemon.connect()) as connection:
            if is_first:
                for cursor, chunk in json.loads((folder / "dump.json").read_text()):
                    connection("CF.LOADCHUNK", "from-dump", cursor, bytes.fromhex(chunk))
                connection("SAVE")
            assert answers(connection) == json.loads((folder / "answers.json").read_text())
        assert daemon.stop() == 0


def test_an_earlier_role_file_is_read_and_gains_a_term(tmp_path, serve):
    data = shutil.copytree(UNSALTED / "data", tmp_path / "data")
    shutil.copy(UNSALTED / "replication", data)  # of a replica that was promoted
    assert serve("--data-dir", data, "--engine", "cpu").connect().info()["role"] == "master"
    old, new = ((folder / "replication").read_bytes() for folder in (UNSALTED, data))
    assert old != new and old[8:536] == new[8:536]  # the addresses and the lineage


def test_check_names_damage_and_a_start_deletes_nothing(tmp_path):
    data = shutil.copytree(UNSALTED / "data", tmp_path / "data")
    log = next(data.glob("log-*"))
    log.write_bytes(log.read_bytes()[:-1])
    before = {path: path.read_bytes() for path in data.glob("[!.]*")}
    for command in [("check", data), ("serve", "--port", 0, "--engine", "cpu", "--data-dir", data)]:
        assert f"{log}: damaged at offset " in run(*command, status=1).stderr.decode()
    assert {path: path.read_bytes() for path in data.glob("[!.]*")} == before
    assert b"holds no filterd data" in run("check", tmp_path, status=1).stderr


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_earlier_filters_merge_with_new_ones_of_the_same_settings(folder, tmp_path, serve):
    old, new, both = folder / "bloom-int-staged.flt", tmp_path / "new.flt", tmp_path / "both.flt"
    options = [*BUILDS[old.stem], "--capacity", len(MEMBERS)]
    run("build", "-o", new, *options, stdin="\n".join(LATER).encode())
    keys = "\n".join(KEYS).encode()
    for inputs in [(old, new), (new, old), (both, old, new)]:
        run("merge", *inputs, "-o", both)
        assert run("query", both, stdin=keys).stdout.decode().split() == MEMBERS + LATER

    data = shutil.copytree(folder / "data", tmp_path / "data")
    for is_first in (True, False):
        daemon = serve("--data-dir", data, "--engine", "cpu")
        with contextlib.closing(daemon.connect()) as connection:
            if is_first:
                connection("BF.RESERVE", "new", 0.1, 20)
                connection("BF.MADD", "new", *KEYS[900:])
                connection("FD.MERGE", "bloom-in-log", "new")
                connection("FD.MERGE", "new", "bloom-in-log")
                connection("BF.MADD", "new", *KEYS[500:600])
            assert all(connection("BF.MEXISTS", "bloom-in-log", *MEMBERS, *KEYS[900:]))
            assert all(connection("BF.MEXISTS", "new", *MEMBERS, *KEYS[900:], *KEYS[500:600]))
        daemon.kill()


def write_history(connection):
    for stage in ("snapshot", "log"):
        bloom, cuckoo, window = (f"{kind}-in-{stage}" for kind in ("bloom", "cuckoo", "window"))
        connection("BF.RESERVE", "renamed", 0.1, 20)
        connection("CF.RESERVE", cuckoo, 20)
        connection(
            "FD.RESERVE", window, "BLOOM", "CAPACITY", 200, "ERROR", 0.1, "WINDOW", 4 * 10**9
        )
        connection("BF.MADD", "renamed", *MEMBERS)
        connection("BF.MADD", window, *MEMBERS)
        connection("CF.INSERT", cuckoo, "ITEMS", *MEMBERS, *MEMBERS[:9], *LATER)
        steps = [("CF.DEL", cuckoo, key) for key in LATER[:9]]
        steps += [("RENAME", "renamed", bloom), ("PEXPIREAT", bloom, FAR_FUTURE_MS)]
        copy_filter(connection, "unsalted", f"twins-in-{stage}")
        steps += [("FD.MERGE", f"twins-in-{stage}", "bloom-text")]
        transact(connection, [*steps, ("BF.ADD", "dropped", "key"), ("DEL", "dropped")])
        if stage == "snapshot":
            connection("SAVE")
    connection("BF.MADD", "bloom-in-snapshot", *LATER)
    options = ["CAPACITY", 200, "ERROR", 0.1, "WINDOW", 4 * 10**9, "NORENEW"]
    connection("FD.RESERVE", "window-norenew", "BLOOM", *options)
    connection("BF.MADD", "window-norenew", *MEMBERS)
    copy_filter(connection, "window-norenew", "window-pushed")
    copy_filter(connection, "bloom-text", "pushed")
    connection("FD.MERGE", "pushed", "bloom-text")


def make_fixtures(folder, scratch):
    folder.mkdir()
    for name, options in BUILDS.items():
        run("build", "-o", folder / f"{name}.flt", *options, stdin="\n".join(MEMBERS).encode())
    shutil.copy(UNSALTED / "bloom-text.flt", folder / "unsalted.flt")
    daemon = Daemon(scratch, "--data-dir", folder / "data", "--engine", "cpu", *loads(folder))
    try:
        connection = daemon.connect()
        write_history(connection)
        chunks, cursor = [], 0
        while (pair := connection("CF.SCANDUMP", "cuckoo-in-log", cursor))[0] != 0:
            cursor = pair[0]
            chunks.append((cursor, pair[1].hex()))
        found = answers(connection)
        found["from-dump"] = found["cuckoo-in-log"]
        (folder / "dump.json").write_text(json.dumps(chunks) + "\n")
        (folder / "answers.json").write_text(json.dumps(found, indent=1) + "\n")
    finally:
        assert daemon.stop() == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_fixtures(Path(sys.argv[1]), temporary)
