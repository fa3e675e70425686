"""Looking up and adding records."""

import filterd
import numpy as np
import pyarrow as pa
import pytest
import redis

# Text i has i % 9 words of its own. The second half repeats the first.
TEXTS = [" ".join(f"é{i}x{j}" for j in range(i % 9)) for i in range(150)] * 2
N_KEYS = [max(i % 9 - 2, 0) for i in range(150)] * 2
FIRSTS = [i < 150 or n_keys == 0 for i, n_keys in enumerate(N_KEYS)]
FORMS = {
    "str": list,
    "bytes": lambda texts: [text.encode() for text in texts],
    "iterator": iter,
    "numpy": np.array,
    "padded": lambda texts: np.array([text.encode() for text in texts]),
    "fixed": lambda texts: np.array([text.encode().ljust(80) for text in texts], "V80"),
    "sliced": lambda texts: pa.array(["before it all", *texts], pa.large_string())[1:],
    "chunked": lambda texts: pa.chunked_array([texts[:7], texts[7:]]),
}


@pytest.fixture(params=[100, 8 << 20])
def seen(request, shared_daemon, raw):
    with filterd.Client(port=shared_daemon.port, request_bytes=request.param) as client:
        yield client.reserve("seen", 10_000, 1e-9, key_type="words:3")


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_records_in_any_form(seen, form):
    assert seen.count_records(form(TEXTS)).hits.tolist() == [0] * 300
    added, hits, keys = seen.add_records(form(TEXTS), max_seen=0.8)
    assert (added.tolist(), keys.tolist()) == (FIRSTS, N_KEYS)
    assert hits.tolist() == [0] * 150 + N_KEYS[150:]
    assert [each.tolist() for each in seen.count_records(TEXTS)] == [N_KEYS, N_KEYS]


def test_receipts_make_a_retry_safe(seen):
    for receipts in (range(300), np.arange(300, dtype=np.int32)):
        assert seen.add_records(TEXTS, 0.8, receipts).added.tolist() == FIRSTS
    others = seen.add_records(TEXTS, 0.8, range(300, 600))
    assert others.added.tolist() == [n_keys == 0 for n_keys in N_KEYS]


def test_what_does_not_fit_is_refused(seen, client):
    for error, *args in [
        (TypeError, [1, 2]),
        (TypeError, "one text alone"),
        (ValueError, ["a b c"], 1.5),
        (ValueError, ["a b c"], 1, [1, 2]),
        (TypeError, ["a b c"], 1, ["12345678"]),
    ]:
        with pytest.raises(error):
            seen.add_records(*args)
    with pytest.raises(TypeError, match="takes records"):
        seen.add(["a b c"])
    assert seen.info().keys == 0
    with pytest.raises(redis.ResponseError, match="words:N"):
        client.reserve("plain", 100, 0.01).count_records(["a b c"])

    assert [len(each) for each in seen.add_records([], receipts=[])] == [0, 0, 0]
    client.drop("seen")
    for ask in (seen.count_records, seen.add_records):
        with pytest.raises(filterd.NoSuchFilterError):
            ask([])


def test_a_full_filter_counts_the_records_of_all_requests(shared_daemon, raw):
    with filterd.Client(port=shared_daemon.port, request_bytes=200) as client:
        small = client.reserve("small", 100, 1e-9, key_type="words:3", scaling=False)
        with pytest.raises(filterd.WriteError, match="of 300 records") as refusal:
            small.add_records(TEXTS)
        n_applied = refusal.value.n_applied
        assert small.count_records(TEXTS[:150]).hits.sum() == sum(N_KEYS[:n_applied]) > 90
