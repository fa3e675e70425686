"""As much of CuPy as filterd calls, in the stand-in's card memory. It never frees any."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from filterd_native import _core

card = ctypes.CDLL(_core.__file__)
card.fake_stream.restype = card.fake_alloc.restype = ctypes.c_void_p
card.fake_copy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
cuda = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=card.fake_stream()))


class ndarray:  # noqa: N801
    device = nullcontext()

    def __init__(self, shape, dtype):
        self.shape, self.ndim, self.dtype = shape, len(shape), np.dtype(dtype)
        self.address = card.fake_alloc(np.empty(shape, dtype).nbytes)

    def get(self):
        copy = np.empty(self.shape, self.dtype)
        card.fake_copy(copy.ctypes.data, self.address, copy.nbytes)
        return copy

    def __dlpack__(self, *, stream):
        """NumPy makes the capsule, of an array that the host cannot read."""
        assert stream == -1
        place = {"shape": self.shape, "typestr": self.dtype.str, "data": (self.address, False)}
        return np.asarray(SimpleNamespace(__array_interface__=place)).__dlpack__()


empty = ndarray


def asarray(values):
    values = np.asarray(values, order="C")
    made = ndarray(values.shape, values.dtype)
    card.fake_copy(made.address, values.ctypes.data, values.nbytes)
    return made


def ascontiguousarray(array, dtype):
    return array if array.dtype == dtype else asarray(array.get().astype(dtype))
