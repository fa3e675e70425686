"""`filterd bench` at tiny sizes: which cases it runs, what it reports, and that it checks."""

import contextlib
import json
import os
import socketserver
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import FILTERD, FILTERD_STANDIN, TIMEOUT_S, run

PLOT = Path(__file__).parents[2] / "scripts" / "plot-bench"
TINY = ["--seconds", "0.005", "--batch", "700", "--connections", "3", "--depth", "2"]
# Threads that spin between OpenMP's loops would starve the tests beside them.
ENV = {**os.environ, "OMP_WAIT_POLICY": "passive"}


def bench(*args, size="256KiB", **options):
    done = run("bench", "--json", *TINY, "--size", size, *args, env=ENV, **options)
    return json.loads(done.stdout)


def by_label(result):
    return {cell["label"]: cell for cell in result["cells"]}


def assert_all_measured(cells, n_cells):
    assert len(cells) == n_cells
    for cell in cells:
        assert cell["keys_per_s"] > 0, cell
        assert 0 < cell["p50_us"] <= cell["p99_us"]


def test_lists_vary_one_axis_at_a_time_and_cross_combines():
    crossed = ["--cross", "form=offsets,digests keys=8,20", "--cross", "keys=8"]
    result = bench("--engine", "cpu", "--present", "0.5,1", "--threads", "1,2", *crossed)
    assert list(by_label(result)) == [
        "base",
        "present=1",
        "threads=2",
        "form=offsets",
        "form=offsets keys=20",
        "form=digests",
        "form=digests keys=20",
    ]
    assert_all_measured(result["cells"], 7)
    base = result["cells"][0]
    assert (base["axes"]["present"], base["placement"], base["gpu_share"]) == ("0.5", "cpu", 0)
    assert 0.99 * 256 * 1024 < base["filter_bytes"] <= 256 * 1024
    assert base["ceiling_keys_per_s"] == base["tcp_keys_per_s"] > 0
    assert len({cell["fill_s"] for cell in result["cells"]}) == 1
    assert result["command"][1:3] == ["bench", "--json"]
    assert result["hardware"]["cores"] >= 1


def test_tls_has_a_ceiling_of_its_own_beside_the_plain_one():
    plain, tls = bench("--engine", "cpu", "--tls", "off,on")["cells"]
    assert "tls_keys_per_s" not in plain
    assert tls["ceiling_keys_per_s"] == min(tls["tls_keys_per_s"], plain["tcp_keys_per_s"]) > 0


@pytest.mark.parametrize(
    ("line", "n_cells"),
    [
        ("kind=bloom,cuckoo op=lookup,add form=width,digests,multi,single keys=url", 16),
        ("kind=layered,windowed op=lookup,groups,add,add-groups", 8),
        ("kind=cuckoo op=delete form=width,single keys=8,20", 4),
        ("backup=on", 1),
        ("op=add restart=on", 1),
        ("kind=bloom,cuckoo writer=100k probe=on tls=off,on op=lookup,groups", 8),
        ("kind=bloom,cuckoo,windowed keys=prose op=lookup,add present=0.5", 6),
        ("kind=bloom,cuckoo keys=reads op=lookup,add present=0.5", 4),
        ("op=add-groups present=0,1 form=width,digests", 4),
        ("batch=200000 lend=on,off keys=8,url", 4),
        ("connections=1,300 client-threads=1,3 batch=1,100", 8),
    ],
)
def test_every_kind_of_request_gets_right_answers(line, n_cells):
    cells = bench("--engine", "cpu", "--no-ceilings", "--cross", line)["cells"]
    assert_all_measured(cells, n_cells)
    for cell in cells:
        assert (cell.get("backup_bytes_per_s", 0) > 0) == ("backup" in line)
        for figure in "replay_bytes_per_s", "disk_read_bytes_per_s":
            assert (cell.get(figure, 0) > 0) == ("restart" in line)
        assert ("writer_keys_per_s" in cell) == ("probe_p99_us" in cell) == ("writer" in line)
        assert (4 < cell.get("text_bytes_per_s", 0) / cell["keys_per_s"] < 6) == ("prose" in line)
        assert (1.2 < cell.get("bases_per_s", 0) / cell["keys_per_s"] < 1.3) == ("=reads" in line)


def test_durable_adds_are_held_against_the_disk_and_leave_no_files(tmp_path):
    cells = by_label(bench("--op", "add", "--fsync", "always,no", "--dir", tmp_path))
    assert cells["base"]["ceiling_keys_per_s"] == cells["base"]["disk_keys_per_s"] > 0
    assert cells["fsync=no"]["insert_keys_per_s"] > 0
    assert list(tmp_path.iterdir()) == []


def test_a_replica_copies_and_follows(tmp_path):
    lookups, adds = bench("--replica", "on", "--op", "lookup,add", "--dir", tmp_path)["cells"]
    assert lookups["copy_bytes_per_s"] > 0 and lookups["disk_bytes_per_s"] > 0
    assert adds["keys_per_s"] > 0 and adds["ceiling_keys_per_s"] == adds["disk_keys_per_s"]
    assert list(tmp_path.iterdir()) == []


def test_dedup_must_remove_exactly_the_copies(tmp_path):
    args = ["--suite", "dedup", "--dir", tmp_path]
    cells = bench(*args)["cells"]
    assert [4 < cell["text_bytes_per_s"] / cell["keys_per_s"] < 5 for cell in cells] == [True] * 5
    for cell in bench(*args, "--daemon", "/bin/true", status=1)["cells"]:
        assert "dedup should have removed" in cell["failed"]
    assert list(tmp_path.iterdir()) == []


def test_each_placement_is_reported_as_it_was_and_managed_only_if_asked():
    def placements(*args):
        args = ["--suite", "placements", "--no-ceilings", *args]
        result = bench(*args, size="2MiB", binary=FILTERD_STANDIN)
        for cell in result["cells"]:
            # A writer to a pinned table can keep the card waiting for all of so short a run.
            if cell["placement"] != "pinned" or cell["axes"]["writer"] == "0":
                assert (cell["gpu_share"] > 0) == (cell["axes"]["engine"] == "gpu")
        return {cell["placement"] for cell in result["cells"]}

    assert placements() == {"mirror", "pinned", "sieve", "cpu"}
    assert placements("--memory", "managed") == {"managed", "mirror", "pinned", "sieve", "cpu"}


def test_kernel_and_library_paths():
    line = "engine=gpu path=kernel,library gpu-memory=0,51% lend=on,off"
    result = bench("--cross", line, size="2MiB", binary=FILTERD_STANDIN)
    cells = result["cells"]
    assert {cell["ceiling_keys_per_s"] for cell in cells} == set(result["ceilings"].values())
    assert sorted(cell["placement"] for cell in cells) == ["mirror"] * 4 + ["sieve"] * 4
    assert all(cell["keys_per_s"] > 0 and cell["gpu_share"] > 0 for cell in cells)


@pytest.mark.parametrize("suite", ["quick", "sieve", "bystanders", "text", "dedup", "reads", "all"])
def test_suites_name_valid_cells_and_skip_what_does_not_fit(suite):
    result = bench("--suite", suite, "--max-memory", "1KiB", "--no-ceilings", status=1)
    assert len(result["cells"]) >= 5
    for cell in result["cells"]:
        assert "--max-memory" in cell["skipped"] or "no usable GPU" in cell["skipped"]
        assert cell["axes"]["memory"] != "managed"


def test_bystanders_are_timed_beside_each_neighbour_and_the_stall_is_real(tmp_path):
    args = ["--suite", "bystanders", "--scale", "0.005", "--threads", "3", "--dir", tmp_path]
    cells = {cell["axes"]["neighbour"]: cell for cell in bench(*args)["cells"]}
    assert_all_measured(cells.values(), 8)
    for neighbour, cell in cells.items():
        assert cell["longest_us"] >= cell["p99_us"]
        assert ("neighbour_longest_us" in cell) == (neighbour != "idle")
    assert cells["stall"]["neighbour_longest_us"] >= 0.99 * 0.005 * 8e6
    assert list(tmp_path.iterdir()) == []


def test_a_neighbour_gets_the_daemon_and_the_settings_that_are_named(tmp_path):
    script = tmp_path / "refuser"
    script.write_text('#!/bin/sh\necho "$@" >&2\n')
    script.chmod(0o700)
    args = ["--neighbour", "idle", "--daemon", script, "--engine", "cpu", "--threads", "5"]
    (cell,) = bench(*args, status=1)["cells"]
    assert cell["failed"].startswith("the daemon did not start: serve ")
    assert cell["failed"].endswith("--engine=cpu --memory=mirror --fsync=always --threads=5")


def test_the_table_explains_a_skipped_cell():
    table = run("bench", *TINY, "--capacity", "10k", "--op", "lookup,delete").stdout.decode()
    header, row, skipped = [line for line in table.splitlines()[3:] if line[:2] not in ("", "--")]
    assert header.split()[:4] == ["keys/s", "ceiling", "p50", "p99"]
    assert row.endswith(" base")
    assert "only a cuckoo filter deletes" in skipped


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--batch", "1,0"], "batch: '0' is out of range"),
        (["--engine", "cpu,"], "engine: ''"),
        (["--present", "150%"], "not from 0 to 1"),
        (["--cross", "colour=red"], "no axis 'colour'"),
        (["--cross", "engine"], "not AXIS=VALUE"),
        (["--port", "70000"], "not a port"),
        (["--seconds", "0"], "--seconds"),
    ],
)
def test_bad_options_are_named(args, words):
    assert words in run("bench", *args, status=2).stderr.decode()


def test_an_interrupted_run_prints_what_it_has_and_cleans_up(tmp_path):
    depths = ",".join(map(str, range(1, 900)))
    args = ["--json", "--size", "64KiB", "--tls", "on", "--depth", depths, "--dir", tmp_path]
    command = [FILTERD, "bench", *args, "--seconds", "0.05", "--batch", "10", "--connections", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if line.endswith(b" base\n"))
        process.terminate()
        output, errors = process.communicate(timeout=TIMEOUT_S)
    assert process.returncode == 1 and b"interrupted" in errors
    assert json.loads(output)["cells"][0]["keys_per_s"] > 0
    assert list(tmp_path.iterdir()) == []


def bench_ports(ports, *args, **options):
    ports = ",".join(map(str, ports))
    done = run("bench", "--json", *TINY, "--port", ports, "--capacity", "4000", *args, **options)
    return json.loads(done.stdout)["cells"]


def test_other_servers_are_loaded_together_and_left_as_they_were(serve, tmp_path):
    daemons = [serve("--data-dir", tmp_path / name, "--engine", "cpu") for name in "ab"]
    for daemon in daemons:
        daemon.connect()("BF.ADD", "mine", "key")
    line = "kind=bloom,cuckoo op=lookup,add form=multi,width"
    assert_all_measured(bench_ports([daemon.port for daemon in daemons], "--cross", line), 8)
    for daemon in daemons:
        assert daemon.connect()("KEYS", "*") == [b"mine"]


class SetHandler(socketserver.StreamRequestHandler):
    """BF.* on an exact set, with each answer passed through the server's `lie`."""

    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError, ValueError):
            while True:
                args = [self.read_argument() for _ in range(int(self.rfile.readline()[1:]))]
                self.wfile.write(self.answer(args[0].decode(), args[2:]))

    def read_argument(self):
        return self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2]

    def answer(self, command, keys):
        if command not in ("BF.MADD", "BF.MEXISTS"):
            return b"+OK\r\n"
        truths = [int((key in self.server.keys) != (command == "BF.MADD")) for key in keys]
        if command == "BF.MADD":
            self.server.keys.update(keys)
        answers = self.server.lie(command, truths, self.server.keys)
        return b"*%d\r\n" % len(answers) + b"".join(b":%d\r\n" % answer for answer in answers)


def lookups(change):
    return lambda command, truths, keys: change(truths) if command == "BF.MEXISTS" else truths


def forget_adds(command, truths, keys):
    keys.clear()
    return truths


@pytest.mark.parametrize(
    ("lie", "args", "words"),
    [
        (lookups(list), [], None),
        (lookups(list), ["--op", "add"], None),
        (lookups(lambda truths: [*truths[:-1], 0]), ["--present", "1"], "was reported absent"),
        (lookups(lambda truths: [1] * len(truths)), [], "absent keys were reported present"),
        (lookups(lambda truths: truths[1:]), [], "not an array for 700 keys"),
        (lookups(lambda truths: [2] * len(truths)), [], "neither 0 nor 1"),
        (lambda command, truths, keys: [0] * len(truths), [], "absent keys were reported present"),
        (forget_adds, ["--op", "add"], "after adds: wrong answer"),
    ],
)
def test_a_wrong_answer_fails_the_run(lie, args, words):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SetHandler) as server:
        server.keys, server.lie = set(), lie
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            (cell,) = bench_ports([server.server_address[1]], *args, status=1 if words else 0)
        finally:
            server.shutdown()
    if words:
        assert words in cell["failed"] and "keys_per_s" not in cell
    else:
        assert cell.get("false_positive_rate", 0) == 0 < cell["keys_per_s"]


def test_plots(tmp_path):
    results = tmp_path / "results.json"
    result = bench("--cross", "engine=cpu batch=1,100,1000", "--cross", "op=delete")
    result["hardware"]["cpu"] = "A <fast> & cheap CPU"
    results.write_text(json.dumps(result))
    run(PLOT, results, tmp_path, binary=sys.executable)

    def words(name):
        return {node.text for node in ElementTree.parse(tmp_path / name).iter()}

    assert {"engine=cpu batch=1", "engine=cpu batch=1000"} <= words("cells.svg")
    assert {"engine=cpu", "TCP ceiling"} <= words("batch.svg")
    results.write_text("keys/s")
    refusal = run(PLOT, results, tmp_path, binary=sys.executable, status=1)
    assert b"not a run of filterd bench" in refusal.stderr
