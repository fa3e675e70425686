"""PyTorch tensors and CuPy arrays on a real card. `scripts/test --card` runs these."""

import ctypes
import os
import pickle
import sys
import threading
import time
from contextlib import contextmanager

import cupy
import filterd
import numpy as np
import pytest
import torch

N_KEYS = 300_000
KEYS = np.random.default_rng(1).integers(-(2**63), 2**63, 2 * N_KEYS)
MiB = 1 << 20

SPIN = cupy.RawKernel(
    """extern "C" __global__ void spin(volatile int *over) {
        for (long long end = clock64() + 4000000000LL; !*over;)
            if (clock64() > end)
                *over = 1;
    }""",
    "spin",
)


class Torch:
    kind = torch.Tensor
    new_stream = torch.cuda.Stream
    using = staticmethod(torch.cuda.stream)

    @staticmethod
    def put(array):
        return torch.from_numpy(array).cuda()

    @staticmethod
    def get(tensor):
        assert tensor.is_cuda and tensor.dtype == torch.bool
        return tensor.cpu().numpy()


class Cupy:
    kind = cupy.ndarray
    put = staticmethod(cupy.asarray)

    @staticmethod
    def new_stream():
        return cupy.cuda.Stream(non_blocking=True)

    @staticmethod
    def using(stream):
        return stream

    @staticmethod
    def get(array):
        assert array.dtype == bool
        return array.get()


@pytest.fixture(params=[Torch, Cupy])
def on(request):
    return request.param


@contextmanager
def stall(stream):
    """Holds a stream until the block ends. After some seconds it gives up, and the test fails."""
    if isinstance(stream, torch.cuda.Stream):
        stream = cupy.cuda.ExternalStream(stream.cuda_stream)
    memory = cupy.cuda.alloc_pinned_memory(4)
    over = np.frombuffer(memory, np.int32, 1)
    over[0] = 0
    with stream:
        SPIN((1,), (1,), (np.uintp(memory.ptr),))
    try:
        yield
        assert not over[0], "something waited for the stream"
    finally:
        over[0] = 1
        stream.synchronize()


def filled(capacity=2e6, **options):
    """A filter, which is on the card if it can be, and the CPU's answers for KEYS."""
    engine = options.pop("engine", "auto")
    pair = [filterd.create(capacity, 1e-3, key_type="int", engine=engine, **options)]
    pair.append(filterd.create(capacity, 1e-3, key_type="int", engine="cpu", **options))
    for f in pair:
        f.add(KEYS[::2])
    pair[0] = pickle.loads(pickle.dumps(pair[0]))  # opening waits until it is placed
    return pair


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_any_layout_of_integers_means_what_numpy_does(on, kind):
    f, cpu = filled(kind=kind)
    for each in (f, cpu):
        each.add(np.arange(-100, 100, 3))
    views = [lambda a: a, lambda a: a[1::3], lambda a: a[:0], lambda a: a[7]]
    views += [lambda a: a.reshape(600, -1), lambda a: a.reshape(600, -1).T[3:, ::2]]
    for dtype in ["int64", "uint64", "int32", "uint32", "int8"]:
        keys = np.concatenate([np.arange(-300, 300), KEYS]).astype(dtype)
        tensor = on.put(keys)
        for view in views if dtype == "int64" else views[:1]:
            wanted = cpu.contains(view(keys).reshape(-1)).reshape(view(keys).shape)
            assert np.array_equal(on.get(f.contains(view(tensor))), wanted), dtype
    assert np.array_equal(on.get(f.contains_digests(on.put(f.digests(KEYS)))), cpu.contains(KEYS))
    with pytest.raises(TypeError, match="float"):
        f.contains(on.put(np.ones(3)))


def test_a_pinned_tensor_and_its_views_are_read():
    f, cpu = filled()
    keys = torch.from_numpy(KEYS).pin_memory()
    for view in (keys, keys.numpy(), keys.numpy()[3:-5], keys[::2]):
        assert np.array_equal(f.contains(view), cpu.contains(np.array(view.tolist())))
    assert np.array_equal(keys, KEYS)


def test_an_unaligned_array_is_read():
    f, cpu = filled()
    raw = cupy.asarray(np.frombuffer(b"\0" + KEYS.tobytes(), np.uint8))
    keys = cupy.ndarray(len(KEYS), "int64", raw.data + 1)
    assert np.array_equal(f.contains(keys).get(), cpu.contains(KEYS))


@pytest.mark.parametrize(
    "engine, placement", [("cpu", "cpu"), (filterd.Engine(gpu_memory_bytes=3 * MiB), "sieve")]
)
def test_a_filter_that_is_not_whole_on_the_card_answers_alike(on, engine, placement):
    f, cpu = filled(engine=engine)
    deadline = time.monotonic() + 5
    while f.info().placement != placement and time.monotonic() < deadline:
        time.sleep(0.01)  # for the room of the filter that it was copied from
    assert f.info().placement == placement
    with on.using(on.new_stream()):
        assert np.array_equal(on.get(f.contains(on.put(KEYS))), cpu.contains(KEYS))


def test_keys_that_a_side_stream_has_yet_to_write_are_waited_for(on):
    f, cpu = filled()
    stream = on.new_stream()
    with on.using(stream):
        source, keys = on.put(KEYS), on.put(np.zeros_like(KEYS))
        keys[:] = on.put(np.zeros_like(KEYS))  # loads the kernel, which would wait for the stall
        assert not on.get(f.contains(keys)).any()
        with stall(stream):
            keys[:] = source
            found = f.contains(keys)
            del keys
        assert np.array_equal(on.get(found), cpu.contains(KEYS))


@pytest.mark.parametrize("stream", [cupy.cuda.Stream.null, cupy.cuda.Stream.ptds])
def test_both_default_streams_keep_their_order(stream):
    f, cpu = filled()
    keys, source = cupy.zeros(len(KEYS), "int64"), cupy.asarray(KEYS)
    cupy.cuda.Device().synchronize()
    with stream:
        f.contains(keys).get()
        with stall(stream):
            keys.data.copy_from_device_async(source.data, source.nbytes, stream)
            found = f.contains(keys)
        assert np.array_equal(found.get(), cpu.contains(KEYS))


def test_a_stalled_stream_stops_no_write_and_gets_the_answers_of_its_call():
    f, cpu = filled(capacity=1e6, kind="cuckoo")
    wanted, keys = cpu.contains(KEYS), Torch.put(KEYS)
    stream, other = torch.cuda.Stream(), torch.cuda.Stream()
    for each in (stream, other):
        with torch.cuda.stream(each):
            Torch.get(f.contains(keys))
    with stall(stream):
        with torch.cuda.stream(stream):
            found = f.contains(keys)
        for more in (KEYS[1:2000:2], KEYS[2001::2], np.arange(2_000_000)):  # patch, upload, growth
            f.add(more), cpu.add(more)
            assert f.contains(more).all()
            with torch.cuda.stream(other):
                assert np.array_equal(Torch.get(f.contains(keys)), cpu.contains(KEYS))
        del f
    assert np.array_equal(Torch.get(found), wanted)


@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_a_key_added_before_the_call_is_never_absent(on, kind):
    f = filterd.create(1e5, 1e-3, key_type="int", kind=kind)
    keys, checks, end = on.put(KEYS), [], 0
    for n_keys in np.random.default_rng(2).choice([1, 50, 3000, 40_000], 40):
        start, end = end, min(end + n_keys, len(KEYS))
        was_new = f.add(keys[start:end] if n_keys == 50 else KEYS[start:end])
        assert isinstance(was_new, on.kind if n_keys == 50 else np.ndarray)
        checks += [f.contains(keys[:end]) for _ in range(3)]
    assert all(on.get(found).all() for found in checks)


def test_lookups_race_cuckoo_moves():
    f, _ = filled(capacity=1e6, kind="cuckoo")
    batches = np.arange(690_000).reshape(-1, 300)
    writer = threading.Thread(target=lambda: [f.add(batch) for batch in batches])
    keys, checks = Torch.put(KEYS[::2].copy()), []
    writer.start()
    while writer.is_alive():
        checks.append(f.contains(keys).all())
    assert torch.stack(checks).all()


def test_more_keys_than_32_bits_count():
    f, cpu = filled()
    keys = torch.full([2**32 + len(KEYS)], int(KEYS[0]), device="cuda")
    keys[2**32 :] = Torch.put(KEYS)
    found = f.contains(keys)
    assert found[: 2**32].all() and np.array_equal(Torch.get(found[2**32 :]), cpu.contains(KEYS))
    del keys, found
    torch.cuda.empty_cache()


def test_rows_of_bytes_are_keys(on):
    f = filterd.create(1e4, 1e-6, key_type="hex")
    rows = KEYS[:500].view(np.uint8).reshape(-1, 20)
    assert on.get(f.add(on.put(rows)[:100])).all()
    assert on.get(f.contains(on.put(rows))).tolist() == [True] * 100 + [False] * 100


def test_a_graph_cannot_capture_a_lookup_and_is_not_spoiled_by_placing():
    f, _ = filled()
    keys = Torch.put(KEYS)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        more = keys + 1
        with pytest.raises(ValueError, match="graph"):
            f.contains(keys)
        f.add(KEYS[:100])
        assert f.contains(KEYS)[:100].all()
    graph.replay()
    assert torch.equal(more, keys + 1) and f.info().placement == "mirror"


def test_a_thread_without_a_context_is_left_without_one():
    driver, seen = ctypes.CDLL("libcuda.so.1"), []

    def work():
        filled(engine=filterd.Engine(gpu_memory_bytes=99 * MiB))
        context = ctypes.c_void_p(1)
        seen.append((driver.cuCtxGetCurrent(ctypes.byref(context)), context.value))

    thread = threading.Thread(target=work)
    thread.start(), thread.join()
    assert seen == [(0, None)]


def test_a_filter_takes_only_its_own_size_of_the_card():
    filled()
    before, _ = torch.cuda.mem_get_info()
    f = filterd.create(1e8, 1e-3)
    taken = before - torch.cuda.mem_get_info()[0]
    assert abs(taken - f.info().host_bytes) < 32 * MiB


class Unseen(torch.utils.data.Dataset):
    def __init__(self, f):
        self.f = f

    def __len__(self):
        return 4

    def __getitem__(self, i):
        assert self.f.info().placement == "cpu"
        return self.f.contains(torch.from_numpy(KEYS.reshape(4, -1)[i]))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers_use_the_filter(start, monkeypatch):
    f, cpu = filled()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    loader = torch.utils.data.DataLoader(Unseen(f), num_workers=1, multiprocessing_context=start)
    assert np.array_equal(torch.cat(list(loader)).ravel(), cpu.contains(KEYS))
