"""What build, merge, pull and push replace, with and without --force."""

import os
import stat
import struct

import pytest
from cli_support import build, count, info, lines, started
from harness import TIMEOUT_S, run

SHAPE = ["--capacity", 1000, "--error", "1e-9"]


@pytest.fixture(params=["build", "merge", "pull"])
def write(request, tmp_path):
    """Writes a filter of `keys` to `path`, by each subcommand that writes one."""

    def write(path, keys, *args, **options):
        if request.param == "build":
            return run("build", "-o", path, *SHAPE, *args, stdin=lines(keys), **options)
        source = build(tmp_path / "source", keys, *SHAPE, "--force")
        if request.param == "merge":
            return run("merge", source, "-o", path, *args, **options)
        name = ["--server", request.getfixturevalue("daemon").address, "source"]
        run("push", *name, source, "--force")
        return run("pull", *name, path, *args, **options)

    return write


def refused(write, path, keys):
    before = path.read_bytes()
    said = write(path, keys, status=1).stderr
    assert b"--force" in said and path.read_bytes() == before
    return said


def test_a_filter_with_over_ten_times_the_keys_needs_force(write, tmp_path):
    path = build(tmp_path / "f", range(31))
    assert b"holds 31 keys, over ten times the new filter's 3" in refused(write, path, "abcabc")
    refused(write, path, [])
    write(path, range(30))
    write(path, "abc")
    write(path, [], "--force")
    assert info(path)["keys"] == 0


def test_what_is_no_sound_filter_needs_force(write, tmp_path):
    path = build(tmp_path / "f", "a")
    for content in (path.read_bytes()[:-1], b"a list\nof keys\n"):
        path.write_bytes(content)
        refused(write, path, "b")
        write(path, "b", "--force")
        assert count(path, stdin=b"b\n") == 1


def test_another_window_needs_force(write, daemon, call, tmp_path):
    call("FD.RESERVE", "w", "BLOOM", "CAPACITY", 100, "ERROR", 0.01, "WINDOW", 3600)
    run("pull", "--server", daemon.address, "w", tmp_path / "f")
    assert b"has WINDOW 3600, and the new filter has no" in refused(write, tmp_path / "f", "a")
    write(tmp_path / "f", "a", "--force")


def test_push_and_pull_tell_windows_apart(daemon, call, tmp_path):
    windows = {"none": [], "hour": ["WINDOW", 3600], "day": ["WINDOW", 86400]}
    windows["once"] = ["WINDOW", 3600, "NORENEW"]
    server = ["--server", daemon.address]
    for name, words in windows.items():
        call("FD.RESERVE", name, "BLOOM", "CAPACITY", 100, "ERROR", 0.01, *words)
        run("pull", *server, name, tmp_path / name)
    for name in windows:
        for file in windows:
            for verb in ("push", "pull"):
                said = run(verb, *server, name, tmp_path / file, status=int(name != file)).stderr
                assert (b"WINDOW" in said) == (name != file)
    run("push", *server, "day", tmp_path / "hour", "--force")
    assert call.fields("FD.INFO", "day")["window_seconds"] == 3600


def test_push_spares_a_filter_with_over_ten_times_the_keys(daemon, tmp_path):
    name = ["--server", daemon.address, "f"]
    run("push", *name, build(tmp_path / "many", range(11)))
    few = build(tmp_path / "few", "a")
    assert b"--force" in run("push", *name, few, status=1).stderr
    assert count(*name, stdin=lines(range(11))) == 11
    run("push", *name, few, "--force")
    assert count(*name, stdin=b"a\n") == 1


def test_merge_counts_the_union(tmp_path):
    part, path = build(tmp_path / "part", range(5), *SHAPE), build(tmp_path / "f", range(100))
    assert b"--force" in run("merge", part, part, part, "-o", path, status=1).stderr


def test_build_refuses_before_it_reads(tmp_path):
    (tmp_path / "keys.txt").write_text("a\n")
    with started("build", "-o", tmp_path / "keys.txt") as process:
        assert process.wait(TIMEOUT_S) == 1
        assert b"not a filterd filter" in process.stderr.read()


def test_links_empty_files_and_special_files(write, tmp_path):
    path, link, pipe = tmp_path / "f", tmp_path / "link", tmp_path / "pipe"
    link.symlink_to(path)
    assert b"--force" in write(link, "a", status=1).stderr
    path.touch()
    write(link, range(100))
    refused(write, link, "a")
    assert link.is_symlink() and info(path)["keys"] == 100

    os.mkfifo(pipe)
    for special in (pipe, tmp_path):
        assert b"not a regular file" in write(special, "a", "--force", status=1).stderr
    assert pipe.is_fifo()


def test_a_replaced_file_keeps_its_mode(write, tmp_path):
    path = tmp_path / "f"
    write(path, "a", umask=0o027)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    for mode in (0o600, 0o664, 0o444):
        path.chmod(mode)
        before = path.stat()
        write(path, "b", umask=0o022)
        after = path.stat()
        assert after.st_ino != before.st_ino and after.st_mode == before.st_mode
        assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)


def test_a_replaced_file_keeps_its_access_list_and_gains_none(tmp_path):
    # Version 2, then a tag, rights and an id for the owner, user 1234, the group, the mask, others.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    listed, plain = build(tmp_path / "listed", "a"), build(tmp_path / "plain", "a")
    try:
        os.setxattr(listed, "system.posix_acl_access", access)
    except OSError:
        pytest.skip("the file system has no access lists")
    assert os.getxattr(build(listed, "b"), "system.posix_acl_access") == access
    os.setxattr(tmp_path, "system.posix_acl_default", access)
    assert "system.posix_acl_access" not in os.listxattr(build(plain, "b"))
