"""What the systemd unit does before it starts the daemon."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

UNIT = Path(__file__).parents[2] / "deploy" / "filterd.service"


@pytest.mark.parametrize("minors", [[], [0], [3, 1]])
def test_it_makes_the_control_node_and_one_for_each_card(tmp_path, minors):
    for minor in minors:
        card = tmp_path / "gpus" / f"0000:0{minor}:00.0"
        card.mkdir(parents=True)
        (card / "information").write_text(f"Model: \t\t A card\nDevice Minor: \t {minor}\n")
    calls = ""
    for line in re.findall(r"(?m)^ExecStartPre=-\+(.*)", UNIT.read_text()):
        line = line.replace("$$", "$").replace("/usr/bin/nvidia-modprobe", "/bin/echo")
        command = shlex.split(line.replace("/proc/driver/nvidia", str(tmp_path)))
        calls += subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "-u -c 0\n" in calls
    made = re.findall(r"-c (\d+)", calls.replace("-u -c 0\n", ""))
    assert set(map(int, made)) == {255, 0, *minors}
