"""Tensors on the stand-in. These need its build of the extension, and so a process of their own."""

import multiprocessing
import pickle
import sys
from pathlib import Path

import fake_cupy as cupy
import filterd
import numpy as np
import pytest

sys.modules["cupy"] = cupy
KEYS = np.arange(-600, 600)


@pytest.mark.parametrize("engine", ["cpu", "gpu"])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "uint32", "int8"])
def test_integers_of_any_width_and_shape_mean_what_they_do_in_numpy(engine, dtype):
    f = filterd.create(1e4, 1e-6, key_type="int", kind="cuckoo", engine=engine)
    keys = KEYS.astype(dtype)
    assert f.add(cupy.asarray(keys[:100:3])).get().all()
    assert f.delete(cupy.asarray(keys[:2])).get().tolist() == [True, False]
    wanted = f.contains(keys)
    assert wanted[3] and not wanted[0]
    for shape in [(-1,), (3, 4, -1)]:
        found = f.contains(cupy.asarray(keys.reshape(shape))).get()
        assert found.dtype == bool and np.array_equal(found, wanted.reshape(shape))
    assert f.contains(cupy.asarray(keys[3])).get().tolist() is True
    assert f.contains(cupy.asarray(keys[:0])).get().shape == (0,)
    assert f.count_groups(cupy.asarray(keys), [0, len(keys)]).tolist() == [wanted.sum()]


def test_a_lookup_does_not_wait_for_the_stream():
    f = filterd.create(1e4, 1e-6, key_type="int", engine="gpu")
    f.add(KEYS[::2])
    keys = cupy.asarray(KEYS)
    f.contains(keys).get()
    cupy.card.fake_stall(True)
    found = f.contains(keys)
    f.add(KEYS)
    cupy.card.fake_stall(False)
    assert np.array_equal(found.get(), KEYS % 2 == 0) and f.contains(keys).get().all()


def test_digests_and_rows_of_bytes_find_other_types_of_key():
    f = filterd.create(1e4, 1e-6, engine="gpu")
    f.add(["oak", "elm"])
    digests = f.digests(["oak", "ash", "elm"])
    assert f.contains_digests(cupy.asarray(digests)).get().tolist() == [True, False, True]
    rows = np.frombuffer(b"ashelm", np.uint8).reshape(2, 3)
    assert f.contains(cupy.asarray(rows)).get().tolist() == [False, True]
    for call, misfit in [(f.contains, digests), (f.contains_digests, digests.astype("int32"))]:
        with pytest.raises(TypeError):
            call(cupy.asarray(misfit))


@pytest.mark.parametrize(("card_bytes", "placement"), [(0, "mirror"), (1000, "sieve")])
def test_a_static_filter_gives_the_cpus_bits(card_bytes, placement):
    path = Path(__file__).parents[1] / "fixtures" / "v2-static" / "text.flt"
    f = filterd.open(path, read_only=True, engine=filterd.Engine("gpu", 0, card_bytes))
    assert f.info().placement == placement
    digests = f.digests([str(i) for i in range(2000)])
    assert np.array_equal(f.contains_digests(cupy.asarray(digests)).get(), np.arange(2000) < 100)


def test_an_engine_keeps_to_its_share_of_the_card_also_in_a_pickle():
    f = filterd.create(1e5, 1e-3, key_type="int", engine=filterd.Engine("gpu", 0, 150_000))
    f.add(KEYS[::2])
    assert f.info().placement == "sieve"
    assert np.array_equal(f.contains(cupy.asarray(KEYS)).get(), f.contains(KEYS))
    assert f.info().card_bytes + pickle.loads(pickle.dumps(f)).info().card_bytes <= 150_000
    with pytest.raises(filterd.Error, match="no device 1"):
        filterd.create(10, 0.1, engine=filterd.Engine("gpu", device=1))


def report_placement(f, pipe):
    pipe.send((f.info().placement, f))


def test_a_spawned_worker_leaves_the_card_alone_and_its_filter_comes_back_to_merge():
    f, context = filterd.create(1e6, 1e-3), multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    worker = context.Process(target=report_placement, args=(f, theirs))
    worker.start()
    theirs.close()
    placement, returned = ours.recv()
    worker.join()
    f.merge(returned)
    assert (f.info().placement, placement) == ("mirror", "cpu")
