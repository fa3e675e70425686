"""Passwords, and what each one allows."""

import time

import pytest
from harness import ReplyError, encode, run

# A call of each command that changes, copies or controls something.
ADMIN_CALLS = """
    BF.ADD f k; BF.MADD f k; BF.INSERT f ITEMS k; BF.RESERVE g 0.1 9; BF.SCANDUMP f 0;
    BF.LOADCHUNK g 1 x; CF.ADD g k; CF.ADDNX g k; CF.INSERT g ITEMS k; CF.INSERTNX g ITEMS k;
    CF.DEL g k; CF.RESERVE g 9; CF.SCANDUMP g 0; CF.LOADCHUNK g 1 x; FD.RESERVE g BLOOM;
    FD.MADD f WIDTH 1 k; FD.MDEL f WIDTH 1 k; FD.MERGE f g; FD.CLEAR f; FD.DUMP f 0;
    FD.BACKUP BEGIN; FD.BACKUP STALE; WAIT 1 1;
    FD.RESTORE f 1 x; FD.SELFTEST; DEL f; UNLINK f; RENAME f g; RENAMENX f g; EXPIRE f 0;
    PEXPIRE f 0; EXPIREAT f 0; PEXPIREAT f 0; PERSIST f; FLUSHALL; FLUSHDB; SAVE; BGSAVE;
    CLIENT LIST; CLIENT KILL ID 1; CONFIG GET *; CONFIG SET a b; CONFIG REWRITE;
    SUBSCRIBE __sentinel__:hello; PUBLISH __sentinel__:hello m
"""


@pytest.fixture
def guarded(serve, tmp_path):
    (tmp_path / "admin").write_text("root pass\n")
    (tmp_path / "lookup").write_text("guest\n")
    files = ["--password-file", tmp_path / "admin", "--lookup-password-file", tmp_path / "lookup"]
    return serve("--engine", "cpu", *files)


def log_in(daemon, password):
    connection = daemon.connect()
    assert connection("AUTH", password) == b"OK"
    return connection


def test_nothing_but_logging_in_works_without_a_password(guarded):
    admin = log_in(guarded, "root pass")
    admin("BF.ADD", "f", "k")
    stranger = guarded.connect()
    for name, arity, *_, subcommands in admin("COMMAND"):
        if name in (b"auth", b"quit", b"reset"):
            continue
        for row_name, row_arity, *_ in subcommands or [(name, arity)]:
            words = row_name.split(b"|")
            with pytest.raises(ReplyError, match="^NOAUTH"):
                stranger(*words, *["f"] * (abs(row_arity) - len(words)))
    with pytest.raises(ReplyError, match="^NOAUTH"):
        stranger("FD.MEXISTS", "f", "WIDTH", 1, "k")


def test_the_lookup_password_reads_and_changes_nothing(guarded):
    log_in(guarded, "root pass")("BF.ADD", "f", "k")
    guest = log_in(guarded, "guest")
    for call in ADMIN_CALLS.split(";"):
        with pytest.raises(ReplyError, match="^NOPERM"):
            guest(*call.split())
    assert guest("BF.MEXISTS", "f", "k") == [1]
    assert guest("FD.MEXISTS", "f", "WIDTH", 1, "k") == b"\1"
    assert guest("KEYS", "*") == [b"f"]
    assert guest("CLIENT", "SETINFO", "LIB-NAME", "test") == b"OK"

    guest("MULTI")
    with pytest.raises(ReplyError, match="^NOPERM"):
        guest("DEL", "f")
    with pytest.raises(ReplyError, match="^EXECABORT"):
        guest("EXEC")
    assert guest("EXISTS", "f") == 1


def test_wrong_passwords_change_no_role(guarded):
    connection = guarded.connect()
    for wrong in ["", "root", "root pass\n", "root pass\0", "ROOT PASS", "x" * 600]:
        with pytest.raises(ReplyError, match="^WRONGPASS"):
            connection("AUTH", wrong)
    with pytest.raises(ReplyError, match="^WRONGPASS"):
        connection("HELLO", 3, "AUTH", "nobody", "root pass")
    with pytest.raises(ReplyError, match="^NOAUTH"):
        connection("PING")

    assert connection.fields("HELLO", 3, "AUTH", "default", "guest")["proto"] == 3
    with pytest.raises(ReplyError, match="^WRONGPASS"):
        connection("AUTH", "guess")
    assert connection("PING") == b"PONG"
    assert connection("AUTH", "default", "root pass") == b"OK"
    assert connection("BF.ADD", "f", "k") is True

    assert connection("RESET") == b"RESET"
    with pytest.raises(ReplyError, match="^NOAUTH"):
        connection("BF.EXISTS", "f", "k")
    assert "root pass" not in guarded.log()


def test_guessing_is_slow_over_any_number_of_connections(guarded):
    member = log_in(guarded, "guest")
    started = time.monotonic()
    guessers = [guarded.connect() for _ in range(40)]
    for i, guesser in enumerate(guessers):
        login = ["AUTH"] if i % 2 else ["HELLO", 3, "AUTH", "default"]
        guesser.socket.sendall(b"".join(encode(*login, f"{i}-{j}") for j in range(50)))
    assert guarded.connect(source=("127.0.0.2", 0))("AUTH", "root pass") == b"OK"
    while (n_failed := int((info := member.info())["acl_access_denied_auth"])) < 11:
        time.sleep(0.01)
    assert n_failed <= 10 + int(info["threads"]) + 4 * (time.monotonic() - started)


def test_a_login_that_had_to_wait_keeps_its_place_among_the_replies(guarded):
    client = guarded.connect()
    wrong = b"".join(encode("AUTH", i) for i in range(11))
    client.socket.sendall(wrong + encode("AUTH", "guest") + encode("PING"))
    assert all(str(client.read()).startswith("WRONGPASS") for _ in range(11))
    assert [client.read(), client.read()] == [b"OK", b"PONG"]


def test_retrying_an_old_password_is_counted_and_delays_nobody(guarded):
    client = guarded.connect()
    client.socket.sendall((encode("AUTH", "last year's") + encode("AUTH", "older")) * 500)
    assert all(str(client.read()).startswith("WRONGPASS") for _ in range(1000))
    assert log_in(guarded, "guest").info()["acl_access_denied_auth"] == "1000"


def test_a_lookup_password_alone_makes_nobody_an_admin(serve, tmp_path):
    (tmp_path / "lookup").write_text("guest")
    daemon = serve("--engine", "cpu", "--lookup-password-file", tmp_path / "lookup")
    with pytest.raises(ReplyError, match="^WRONGPASS"):
        daemon.connect()("AUTH", "")
    with pytest.raises(ReplyError, match="^NOPERM"):
        log_in(daemon, "guest")("BF.ADD", "f", "k")


def test_auth_says_when_there_is_no_password(daemon):
    with pytest.raises(ReplyError, match="without any password configured"):
        daemon.connect()("AUTH", "sesame")


@pytest.mark.parametrize("content", ["sésame", "\ufeffsésame\r\n", "sésame \r\n", "\nsésame\n\n"])
def test_password_files_as_people_save_them(serve, tmp_path, content):
    (tmp_path / "password").write_bytes(content.encode())
    daemon = serve("--engine", "cpu", "--password-file", tmp_path / "password")
    assert log_in(daemon, "sésame")("DBSIZE") == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf \r\n", "is empty"),
        (b"# the admin's\nsesame\n", "more than one line"),
        ("sesame\r\n".encode("utf-16"), "UTF-16"),
        (b"x" * 513, "longer than 512"),
        (b"guest\r\n", "must differ"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_password_file_stops_the_start(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "admin").write_bytes(content)
    (tmp_path / "lookup").write_text("guest")
    files = ["--password-file", tmp_path / "admin", "--lookup-password-file", tmp_path / "lookup"]
    done = run("serve", "--port", 0, "--data-dir", tmp_path / "data", *files, status=1)
    assert cause in done.stderr.decode()
