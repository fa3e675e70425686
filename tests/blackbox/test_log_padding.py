"""The zeros after the log's last frame are neither damage nor a torn tail."""

import random

from faults import Disk
from harness import run


def test_a_padded_log_survives_power_cuts_and_is_sealed_without_its_padding(serve, tmp_path):
    disk, rng, keys = Disk(tmp_path), random.Random(1), []

    def start():
        daemon = serve("--engine", "cpu", "--data-dir", disk.root, env=disk.environment())
        call = daemon.connect()
        assert not keys or call("BF.MEXISTS", "f", *keys) == [1] * len(keys)
        assert "torn tail" not in daemon.log()
        return daemon, call

    for round_number in range(4):
        daemon, call = start()
        if round_number == 2:  # the snapshot fails, so the sealed segment stays
            (disk.root / "snapshot").rename(tmp_path / "kept")
            (disk.root / "snapshot").mkdir()
            call.send("SAVE")
            assert "not a regular file" in str(call.read())
            (disk.root / "snapshot").rmdir()
            (tmp_path / "kept").rename(disk.root / "snapshot")
        for _ in range(70):
            keys.append(len(keys))
            call("BF.ADD", "f", keys[-1])
        daemon.kill()
        if round_number != 2:  # whose renames were not synced
            disk.cut_power(rng)
        assert max(disk.root.glob("log-*")).stat().st_size % 4096 == 0
        assert b"is sound" in run("check", disk.root).stdout
    assert len([*disk.root.glob("log-*")]) == 2
    start()
