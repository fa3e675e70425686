"""Keys in card memory: what PyTorch and CuPy do for us, each on its own current stream."""

import sys
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, Protocol

from numpy.typing import NDArray

from ._packed import Bools


class Tensor(Protocol):
    """For type checkers. A NumPy array fits too, so name that first."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


@cache  # NumPy takes longer to name one than the card takes to start
def _name_of(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


class CardKeys(ABC):
    """A tensor. Each element is a key, except that rows of uint8 are, as in NumPy."""

    def __init__(self, framework: Any, tensor: Any) -> None:
        self.framework, self.tensor = framework, tensor
        self.dtype = _name_of(tensor.dtype)
        self.has_rows = self.dtype == "uint8" and tensor.ndim == 2
        self.has_integers = self.dtype.startswith(("int", "uint")) and not self.has_rows
        self.shape = tuple(tensor.shape[:1] if self.has_rows else tensor.shape)

    def read(self) -> NDArray[Any]:
        with self.selected():
            keys: NDArray[Any] = self._to_host()
        return keys if self.has_rows else keys.reshape(-1)

    def answer(self, flags: Bools) -> Any:
        with self.selected():
            return self._to_card(flags.reshape(self.shape))

    @abstractmethod
    def selected(self) -> AbstractContextManager[object]:
        """Makes the tensor's card the current one, if the calls below need that."""

    @abstractmethod
    def stream(self) -> int: ...

    @abstractmethod
    def export(self, tensor: Any) -> object:
        """A DLPack capsule, with no wait: we use it on the stream that it comes from."""

    @abstractmethod
    def words(self) -> Any:
        """The integers in 64 bits, back to back. It is the tensor's own memory if that will do."""

    @abstractmethod
    def new_flags(self) -> Any: ...

    @abstractmethod
    def _to_host(self) -> Any: ...

    @abstractmethod
    def _to_card(self, flags: Bools) -> Any: ...


class _TorchKeys(CardKeys):
    def selected(self) -> Any:
        return nullcontext()

    def stream(self) -> Any:
        return self.framework.cuda.current_stream(self.tensor.device).cuda_stream

    def export(self, tensor: Any) -> object:
        return self.framework.utils.dlpack.to_dlpack(tensor)

    def words(self) -> Any:
        wide = self.tensor if self.dtype.endswith("64") else self.tensor.long()
        return wide.contiguous()

    def new_flags(self) -> Any:
        return self.tensor.new_empty(self.shape, dtype=self.framework.bool)

    def _to_host(self) -> Any:
        return self.tensor.numpy(force=True)

    def _to_card(self, flags: Bools) -> Any:
        return self.framework.from_numpy(flags).to(self.tensor.device)


class _CupyKeys(CardKeys):
    def selected(self) -> Any:
        return self.tensor.device

    def stream(self) -> Any:
        return self.framework.cuda.get_current_stream().ptr

    def export(self, tensor: Any) -> object:
        return tensor.__dlpack__(stream=-1)

    def words(self) -> Any:
        return self.framework.ascontiguousarray(
            self.tensor, "uint64" if self.dtype == "uint64" else "int64"
        )

    def new_flags(self) -> Any:
        return self.framework.empty(self.shape, "bool")

    def _to_host(self) -> Any:
        return self.tensor.get()

    def _to_card(self, flags: Bools) -> Any:
        return self.framework.asarray(flags)


def on_card(keys: Any) -> CardKeys | None:
    # Whoever has a tensor of one of these has imported it.
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(keys, torch.Tensor) and keys.is_cuda:
        return _TorchKeys(torch, keys)
    return _CupyKeys(cupy, keys) if cupy and isinstance(keys, cupy.ndarray) else None
