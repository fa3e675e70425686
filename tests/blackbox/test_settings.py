"""The options of a new filter have one parser, and each family keeps its own rules and words."""

import pytest
from harness import ReplyError

REFUSALS = {
    "FD.RESERVE f TREE": "the kind must be BLOOM or CUCKOO, not 'TREE'",
    "FD.RESERVE f BLOOM CAPACITY": "CAPACITY must be a positive whole number, not ''",
    "FD.RESERVE f BLOOM ERROR 1": "ERROR must be a rate between 0 and 1, not '1'",
    "FD.RESERVE f BLOOM EXPANSION 2": "unknown argument 'EXPANSION'",
    "BF.RESERVE f 0.1 1e3": "bad capacity '1e3': it must be a positive integer",
    "BF.RESERVE f 0 9": "bad error rate '0': it must be between 0 and 1",
    "BF.RESERVE f 0.1 9 WINDOW 5": "unknown argument 'WINDOW'",
    "BF.RESERVE f 0.1 9 EXPANSION": "nothing follows 'EXPANSION'",
    "BF.RESERVE f 0.1 9 NONSCALING EXPANSION 2": "Nonscaling filters cannot expand",
    "BF.INSERT f NOCREATE ITEMS": "nothing follows 'ITEMS'",
    "BF.INSERT f CAPACITY 9": "wrong number of arguments: ITEMS is missing",
}


def test_each_family_refuses_in_its_own_words(call):
    for command, message in REFUSALS.items():
        with pytest.raises(ReplyError) as error:
            call(*command.split())
        assert error.value.args == (f"ERR {message}",)
    assert call("DBSIZE") == 0


def test_the_ranges_that_refusals_state_are_those_that_are_taken(call):
    for option, least, most in [
        ("EXPANSION", 0, 32768),
        ("BUCKETSIZE", 1, 255),
        ("MAXITERATIONS", 1, 65535),
    ]:
        for value in least, most:
            assert call("CF.RESERVE", f"{option}{value}", 1000, option, value) == b"OK"
        for value in least - 1, most + 1, 2**32 + 1:
            with pytest.raises(ReplyError, match=f"an integer from {least} to {most}$"):
                call("CF.RESERVE", "f", 1000, option, value)


def test_only_redisbloom_tightens_a_loose_rate(call):
    call("FD.RESERVE", "ours", "bloom", "capacity", "1e3", "error", 0.5)
    call("BF.RESERVE", "theirs", 0.5, 1000, "EXPANSION", 0, "NONSCALING")
    rates = [float(call.fields("FD.INFO", name)["error_rate"]) for name in ("ours", "theirs")]
    assert rates == [0.5, 0.25]
