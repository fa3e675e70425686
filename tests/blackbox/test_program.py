"""The program's front: help, version, exit statuses, and the files made from its declarations."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, FILTERD, FILTERD_STANDIN, run

REPO = Path(__file__).parents[2]


def generated(kind):
    return run(kind, binary=BUILD / "filterd-generate").stdout.decode()


def commands():
    listing = run("--help").stdout.decode().split("Commands:\n")[1].split("\n\n")[0]
    return [line.split()[0] for line in listing.splitlines()]


def flags(*command):
    return re.findall(r"(?m)^  (?:-\w,|   ) (--[\w-]+)", run(*command, "--help").stdout.decode())


def test_version():
    assert re.fullmatch(rb"filterd \d+\.\d+\.\d+\n", run("--version").stdout)


def test_every_command_has_help_and_distinct_options():
    assert {"build", "query", "serve"} <= set(commands())
    for command in commands():
        text = run(command, "--help").stdout.decode()
        assert text.startswith(f"Usage: filterd {command}") and "(null)" not in text
        assert run("help", command).stdout.decode() == text
        names = ["-h", *flags(command), *re.findall(r"(?m)^  (-\w), --", text)]
        assert len(names) == len(set(names)), command


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "Usage: filterd"),
        (["sevre"], "unknown command 'sevre'; did you mean serve?"),
        (["--memory", "pinned"], "no command"),
        (["--selftest", "--memory", "fast"], "--memory: 'fast' is not one of mirror, managed"),
        (["serve", "--max-memroy", "1G"], "did you mean --max-memory?"),
        (["serve", "--port", "70000"], "--port: '70000' is out of range"),
        (["serve", "--load", "words.flt"], "NAME=FILE"),
        (["serve", "--load", "a=x", "--load", "a=y"], "'a' is given twice"),
        (["serve", "--metrics-bind", "127.0.0.1"], "needs --metrics-port"),
        (["serve", "--config", "absent.conf"], "absent.conf: No such file"),
    ],
)
def test_misuse_exits_with_2(args, words, tmp_path):
    done = run(*args, status=2, cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert words in done.stderr.decode() and not done.stdout
    assert not list(tmp_path.iterdir())


def test_output_that_is_lost_is_a_failure():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([FILTERD, "--version"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_the_selftest_skips_without_a_card_and_fails_with_a_broken_one():
    done = run("--selftest", binary=FILTERD_STANDIN, env={**os.environ, "STANDIN_NO_DRIVER": "1"})
    assert re.search(rb"[1-9]\d* passed, 0 failed, [1-9]\d* skipped\n$", done.stdout)
    assert done.stdout.startswith(b"no GPU: ") and done.stdout.count(b"no GPU") == 1
    assert b"\npassed  CPU lookups" in done.stdout
    broken = {**os.environ, "STANDIN_FAULT_AT_LAUNCH": "1", "STANDIN_CARD_BYTES": str(16 << 20)}
    done = run("--memory", "pinned", "--selftest", binary=FILTERD_STANDIN, env=broken, status=1)
    assert re.search(rb" [1-9]\d* failed", done.stdout) and b"self-test failed" in done.stderr


@pytest.mark.skipif(not shutil.which("groff"), reason="needs groff")
def test_the_manual_is_valid_and_names_every_option():
    roff = generated("manual").encode()
    done = run("-man", "-Tascii", "-ww", "-P-cbou", stdin=roff, binary="groff")
    assert not done.stderr
    for command in commands():
        assert set(flags(command)) <= set(re.findall(r"--[\w-]+", done.stdout.decode()))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("se", ["serve"]),
        ("--s", ["--selftest"]),
        ("serve --max-c", ["--max-connections"]),
        ("serve --memory m", ["mirror", "managed"]),
        ("serve --fsync = e", ["everysec"]),
        ("serve --config --", []),
    ],
)
def test_completion(line, offered):
    words = ["filterd", *line.split()]
    script = f"""{generated("completion")}
        COMP_WORDS=({" ".join(words)}) COMP_CWORD={len(words) - 1}
        _filterd filterd {words[-1]} {words[-2]}
        echo "${{COMPREPLY[@]}}"
    """
    assert run("-c", script, binary="bash").stdout.decode().split() == offered


def test_the_shipped_config_works_with_its_defaults_uncommented(serve, tmp_path):
    text = generated("config")
    assert {f"--{name}" for name in re.findall(r"(?m)^#?([\w-]+) = ", text)} == set(
        flags("serve")
    ) - {"--config", "--salvage"}
    text = re.sub(r"(?m)^#(?!metrics)([\w-]+ = [a-z\d.]+)$", r"\1", text)
    config = tmp_path / "filterd.conf"
    config.write_text(text.replace("/var/lib/filterd", str(tmp_path / "kept")))
    daemon = serve("--config", config, "--engine", "cpu")
    assert "\nport = 7379\n" in text and daemon.port != 7379
    assert daemon.connect()("BF.ADD", "seen", "a") == 1
    assert list((tmp_path / "kept").iterdir())
