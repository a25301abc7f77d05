"""Makes strex PyTorch's GPU allocator, on CUDA or ROCm.

import strex_torch
allocator = strex_torch.install()  # before the first use of the GPU
...
print(allocator.stats().peak_reserved_bytes)
"""

from __future__ import annotations

import ctypes
import dataclasses
import os
from pathlib import Path

__all__ = ["Allocator", "Stats", "install"]

# The setters of PyTorch's pluggable allocator, and the function that each is given.
_HOOKS = {
    "set_record_stream_fn": "strex_torch_record_stream",
    "set_reset_fn": "strex_torch_empty_cache",
    "set_memory_fraction_fn": "strex_torch_refuse_fraction",
    "set_begin_allocate_to_pool": "strex_torch_refuse_pool",
}

_installed: Allocator | None = None


@dataclasses.dataclass(frozen=True)
class Stats:
    """The figures of one device, as `strex_stats` in strex.h describes them."""

    limit_bytes: int
    requested_bytes: int
    in_use_bytes: int
    reserved_bytes: int
    pending_bytes: int
    peak_in_use_bytes: int
    peak_reserved_bytes: int
    allocations: int
    frees: int


class Allocator:
    """The loaded library. Its methods raise RuntimeError with strex's message."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self._library.strex_last_error.restype = ctypes.c_char_p

    def stats(self, device: int = 0) -> Stats:
        """A device's figures. PyTorch's own statistics do not work on a pluggable allocator."""
        figures = (ctypes.c_uint64 * len(dataclasses.fields(Stats)))()
        self._call("strex_memory_stats", device, figures, ctypes.c_size_t(ctypes.sizeof(figures)))
        return Stats(*figures)

    def reset_peaks(self, device: int = 0) -> None:
        """Lowers a device's peaks to the present figures."""
        self._call("strex_reset_peaks", device)

    def trim(self, device: int = 0) -> int:
        """Gives a device's free memory back to the driver, and says how many bytes that was."""
        released = ctypes.c_uint64()
        self._call("strex_trim", device, ctypes.byref(released))
        return released.value

    def release_stream(self, stream: int, device: int = 0) -> None:
        """Waits for a stream and forgets it. Call this before destroying an ExternalStream."""
        self._call("strex_release_stream", device, ctypes.c_void_p(stream))

    def _call(self, name: str, *arguments: object) -> None:
        if getattr(self._library, name)(*arguments) != 0:
            raise RuntimeError(f"strex: {self._library.strex_last_error().decode()}")

    def _address(self, name: str) -> int | None:
        return ctypes.cast(getattr(self._library, name), ctypes.c_void_p).value


def install(library: str | os.PathLike[str] | None = None) -> Allocator:
    """Makes strex PyTorch's allocator for the rest of the process. Later calls do nothing.

    The library is `library`, else the file that STREX_CAPI_LIBRARY names, else libstrex_capi.so
    beside this module, where the wheel has it. This starts the driver, so call it after any fork
    and after setting CUDA_VISIBLE_DEVICES. If it raises, PyTorch keeps its own allocator.
    """
    global _installed
    if _installed is not None:
        return _installed
    # PyTorch loads first, so that strex shares any copy of the driver's library that it brings.
    import torch

    if not (torch.version.cuda or torch.version.hip):
        raise RuntimeError("this build of PyTorch has neither CUDA nor ROCm")
    if torch.cuda.is_initialized():
        raise RuntimeError("call strex_torch.install() before PyTorch first uses the GPU")
    beside = Path(__file__).with_name("libstrex_capi.so")
    path = Path(library or os.environ.get("STREX_CAPI_LIBRARY") or beside).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing; set STREX_CAPI_LIBRARY to libstrex_capi.so")

    allocator = Allocator(path)
    allocator._call("strex_init", b"rocm" if torch.version.hip else b"cuda")
    memory = torch.cuda.memory
    pluggable = memory.CUDAPluggableAllocator(str(path), "strex_torch_alloc", "strex_torch_free")
    for setter, function in _HOOKS.items():
        if not hasattr(pluggable.allocator(), setter):
            raise RuntimeError(f"PyTorch {torch.__version__} lacks {setter}, which strex needs")
        getattr(pluggable.allocator(), setter)(allocator._address(function))
    memory.change_current_allocator(pluggable)
    _installed = allocator
    return allocator
