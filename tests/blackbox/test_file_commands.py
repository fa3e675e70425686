"""build, query, info, merge and plan, which need no server."""

import json
import os
import pty
import re
import resource
import select
import signal
import time
from pathlib import Path

import pytest
from cli_support import build, count, feed, info, lines, read_line, sha1s, started
from harness import TIMEOUT_S, run

# More distinct keys than a build keeps in memory.
SPILLING_KEYS = 2_400_000


@pytest.fixture(scope="module")
def many_keys():
    return "\n".join(map(str, range(SPILLING_KEYS))).encode() + b"\n"


def spool_files(process):
    names = [os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
    return [name for name in names if "filterd-spool" in name]


def peak_memory_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_repeats_cost_no_space(tmp_path, kind):
    keys = sha1s(0, 5000)
    once = build(tmp_path / "once", keys, "--kind", kind, "--keys", "hex")
    again = lines(keys + [key.upper() for key in keys] * 6)
    done = run("build", "--kind", kind, "--keys", "hex", "-o", tmp_path / "often", stdin=again)
    summary = rb"35000 keys, 5000 distinct, [\d.]+ KiB, [\d.]+ bits a key, error rate 0.000\d"
    assert re.search(summary, done.stderr)
    assert info(once) == info(tmp_path / "often")
    assert count(tmp_path / "often", stdin=again) == 35000


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_a_build_that_spills_to_disk(tmp_path, many_keys, kind):
    path = tmp_path / "f"
    run("build", "--kind", kind, "--keys", "int", "-o", path, stdin=many_keys * 2)
    assert os.listdir(tmp_path) == ["f"]
    assert info(path)["keys"] == count(path, stdin=many_keys) == SPILLING_KEYS
    assert count(path, stdin=lines(range(-200_000, 0))) <= 200 + 45


def test_a_repeated_key_takes_no_more_memory_or_disk(tmp_path):
    with started("build", "-o", tmp_path / "f", env={"OMP_NUM_THREADS": "2"}) as process:
        feed(process, b"the same key\n" * 1_000_000)
        early_bytes = peak_memory_bytes(process)
        for _ in range(9):
            feed(process, b"the same key\n" * 1_000_000)
        assert peak_memory_bytes(process) - early_bytes < 30e6  # the digests take 80e6
        assert not spool_files(process)
        assert b"10000000 keys, 1 distinct" in process.communicate(timeout=TIMEOUT_S)[1]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_file_behind(tmp_path, many_keys, stop):
    with started("build", "-o", tmp_path / "f") as process:
        feed(process, many_keys)
        deadline = time.monotonic() + TIMEOUT_S
        while spool_files(process) == [] or os.listdir(tmp_path):
            assert time.monotonic() < deadline
            time.sleep(0.005)
        assert spool_files(process)[0].startswith(str(tmp_path))
        process.send_signal(stop)
        assert process.wait(TIMEOUT_S) == -stop
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("spills", [False, True])
def test_a_failed_write_leaves_the_earlier_output(tmp_path, many_keys, spills):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    path = build(tmp_path / "f", [b"earlier"])
    keys = many_keys if spills else many_keys[:1_000_000]
    done = run("build", "-o", path, stdin=keys, preexec_fn=limit_file_size, status=1)
    assert b"File too large" in done.stderr
    assert os.listdir(tmp_path) == ["f"] and count(path, stdin=b"earlier") == 1


def test_capacity_counts_distinct_keys_and_is_never_overfilled(tmp_path):
    path = build(tmp_path / "f", list(range(1000)) * 2, "--capacity", "1e3")
    done = run("build", "-o", path, "--capacity", "1K", stdin=lines(range(1234)), status=1)
    assert b"needs --capacity 1234" in done.stderr
    assert info(path)["keys"] == 1000


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["-o", "missing/f"], b"missing/f"),
        (["-o", "f", "-", "absent.txt"], b"absent.txt: cannot open"),
        (["-o", "f", "."], b"Is a directory"),
        (["-o", "f", "--error", "1.5"], b"rate"),
        (["-o", "keys.txt", "keys.txt"], b"both an input and the output"),
        (["-o", "f", "--capacity", "1e14"], b"bytes are needed"),
        (["-o", "-"], b"standard output"),
        (["-o", "f", "--column", "0"], b"--column"),
        (["-o", "f", "--separator", "::"], b"--separator"),
    ],
)
def test_a_hopeless_build_fails_before_it_reads(tmp_path, args, cause):
    (tmp_path / "keys.txt").write_text("a\n")
    with started("build", *args, cwd=tmp_path) as process:
        assert process.wait(TIMEOUT_S) > 0
        assert cause in process.stderr.read()
    assert os.listdir(tmp_path) == ["keys.txt"]


def test_no_output_goes_over_an_input(tmp_path):
    keys, path = tmp_path / "keys.txt", build(tmp_path / "f", [b"a"])
    keys.write_text("a\n")
    with keys.open("rb") as source, keys.open("ab") as appended:
        for args, files in [
            (["build", "-o", keys], {"stdin": source}),
            (["query", path, keys], {"stdout": appended}),
        ]:
            with started(*args, **files) as process:
                assert process.wait(TIMEOUT_S) > 0
                assert b"both an input and the output" in process.stderr.read()
    assert keys.read_text() == "a\n"


def test_an_empty_input_gives_an_empty_filter_and_a_warning(tmp_path):
    assert b"holds no keys" in run("build", "-o", tmp_path / "f").stderr
    assert count(tmp_path / "f", stdin=lines(range(100))) == 0


def test_progress_shows_on_a_terminal(tmp_path):
    screen, terminal = pty.openpty()
    shown = b""
    with started("build", "-o", tmp_path / "f", stderr=terminal) as process:
        deadline = time.monotonic() + TIMEOUT_S
        while not re.search(rb"reading: .*B, .* keys/s", shown):
            assert time.monotonic() < deadline, shown
            feed(process, b"key\n")
            if select.select([screen], [], [], 0.02)[0]:
                shown += os.read(screen, 4096)
        process.stdin.close()
        assert process.wait(TIMEOUT_S) == 0
    os.close(screen)
    os.close(terminal)


def test_query_prints_whole_lines_in_order(tmp_path):
    keys = sha1s(0, 40_000)
    path = build(tmp_path / "f", keys[::2], "--keys", "hex", "--error", "1e-9")
    rows = [b" %s:%d\r\n" % (key.upper(), i) for i, key in enumerate(keys)]
    args = ["query", path, "--separator", ":"]
    assert run(*args, stdin=b"".join(rows)).stdout == b"".join(rows[::2])
    assert run(*args, "-v", stdin=b"\n".join(rows)).stdout == b"".join(rows[1::2])
    assert run(*args, "-vc", stdin=b"".join(rows[:7])).stdout == b"3\n"


def test_query_exits_as_grep_does(tmp_path):
    path = build(tmp_path / "f", [1, 2], "--keys", "int", "--error", "1e-9")
    assert run("query", path, stdin=b"3\n01").stdout == b"01\n"
    assert run("query", path, stdin=b"3\n", status=1).stdout == b""
    assert run("query", path, "-v", stdin=b"1\n", status=1).stdout == b""
    assert run("query", path, stdin=b"1\nx\n2\n", status=2).stdout == b"1\n"
    assert b"holds int keys" in run("query", path, "--keys", "text", status=2).stderr
    assert b"absent" in run("query", tmp_path / "absent", status=2).stderr
    with open("/dev/full", "wb") as full, started("query", path, stdout=full) as query:
        feed(query, b"1\n")
        assert query.wait(TIMEOUT_S) == 2


def test_query_answers_a_slow_pipe_line_by_line(tmp_path):
    with started("query", build(tmp_path / "f", [1, 22], "--keys", "int")) as query:
        feed(query, b"1\n2")
        assert read_line(query) == b"1\n"
        feed(query, b"2\n")
        assert read_line(query) == b"22\n"
        feed(query, b"oops\n")
        assert query.wait(TIMEOUT_S) == 2  # though its input is still open


def test_info(tmp_path):
    args = ["--kind", "cuckoo", "--keys", "hex", "--error", "1e-4", "--capacity", 200]
    path = build(tmp_path / "f", sha1s(0, 50), *args)
    expected = {"kind": "cuckoo", "key_type": "hex", "key_bytes": 20, "capacity": 200, "keys": 50}
    expected |= {"error_rate": 1e-4, "fill": 0.25, "file_bytes": path.stat().st_size}
    assert expected.items() <= info(path).items()
    table = dict(line.split()[:2] for line in run("info", path).stdout.decode().splitlines())
    assert table.keys() == info(path).keys() and table["keys"] == "50"


def test_info_refuses_a_damaged_file(tmp_path):
    path = build(tmp_path / "f", range(5000))
    whole = path.read_bytes()
    path.write_bytes(whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:])
    assert str(path) in run("info", path, status=1).stderr.decode()
    assert b"bloom" in run("info", path, "--quick").stdout
    path.write_bytes(whole[:-1])
    assert str(path) in run("info", path, "--quick", status=1).stderr.decode()


def test_query_reads_what_it_needs_and_never_takes_damage_for_absence(tmp_path):
    path = build(tmp_path / "f", range(5000), "--capacity", 10_000_000)
    with path.open("r+b") as file:
        for mib in range(10, 19):
            file.seek(mib * 2**20 + 70_000)
            file.write(b"damage")
    statuses = set()
    for key in range(12):
        with started("query", path) as process:
            printed, said = process.communicate(lines([key]), timeout=TIMEOUT_S)
        statuses.add(process.returncode)
        assert printed == lines([key]) or b"wrong checksum" in said
    assert statuses == {0, 2}
    failed = run("query", path, "-v", stdin=lines(range(5000)), status=2)
    assert not failed.stdout
    assert f"{path}: damaged at offset" in failed.stderr.decode()


def test_merge(tmp_path):
    shape = ["--capacity", 30_000, "--error", "0.01"]
    parts = [build(tmp_path / f"{i}", range(i, 30_000, 3), *shape) for i in range(3)]
    said = run("merge", *parts, parts[1], "-o", parts[0]).stderr.decode()
    assert count(parts[0], stdin=lines(range(30_000))) == 30_000
    assert info(parts[0])["estimated_keys"] == pytest.approx(30_000, rel=0.02)
    measured = count(parts[0], stdin=lines(range(-100_000, 0))) / 100_000
    assert float(re.search(r"error rate (\S+)", said)[1]) == pytest.approx(measured, rel=0.2)
    assert "warning" not in said

    more = build(tmp_path / "more", range(30_000, 60_000), *shape)
    assert b"above the error rate" in run("merge", parts[0], more, "-o", more).stderr


@pytest.mark.parametrize("other", [["--capacity", 5000], ["--keys", "int"], ["--kind", "cuckoo"]])
def test_merge_refuses_another_shape(tmp_path, other):
    first, second = build(tmp_path / "a", range(100)), build(tmp_path / "b", range(100), *other)
    assert b"cannot merge" in run("merge", first, second, "-o", tmp_path / "c", status=1).stderr
    assert not (tmp_path / "c").exists()


def plan(*args):
    return json.loads(run("plan", "--json", *args).stdout)


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_plan_gives_the_size_that_build_makes(tmp_path, kind):
    shape = ["--kind", kind, "--capacity", "100K", "--error", "1e-6"]
    assert plan(*shape)["host_bytes"] == info(build(tmp_path / "f", [1], *shape))["table_bytes"]


def test_plan_and_info_say_how_far_a_filter_grows(tmp_path):
    shape = ["--capacity", "1M", "--error", "1e-12"]
    assert plan(*shape, "--growing")["max_keys"] == 4_611_687
    assert plan(*shape)["max_keys"] == info(build(tmp_path / "f", [1], *shape))["max_keys"] == 10**6


def test_plan_places_a_filter_larger_than_any_machine():
    shape = ["--capacity", "1e13", "--error", "1e-3"]
    whole = plan(*shape)
    assert whole["placement"] == "mirror" and whole["card_bytes"] >= whole["host_bytes"] > 1e13
    limit = whole["host_bytes"] * 51 // 100
    sieve = plan(*shape, "--gpu-memory", limit)
    assert sieve["placement"] == "sieve" and sieve["card_bytes"] <= limit
    assert 0.001 < sieve["passed_share"] < 0.1
    assert plan(*shape, "--gpu-memory", "8GiB")["placement"] == "cpu"
    assert plan(*shape, "--growing")["host_bytes"] > whole["host_bytes"]
