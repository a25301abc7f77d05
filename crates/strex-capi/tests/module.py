"""The Python files, over a stand-in driver and an imitation of PyTorch's pluggable allocator.

ci/capi.sh sets PLATFORM, the library, and a cap of 64 MiB.
"""

import contextlib
import ctypes
import io
import os
import random
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from ctypes import CFUNCTYPE, byref, c_int, c_size_t, c_ubyte, c_void_p
from types import SimpleNamespace
from unittest import mock

import compare_training
import strex_torch

MIB = 1 << 20
AMD = os.environ["PLATFORM"] == "rocm"
DRIVER = ctypes.CDLL("libamdhip64.so.6" if AMD else "libcuda.so.1")


def call(cuda, hip, *arguments):
    assert getattr(DRIVER, hip if AMD else cuda)(*arguments) == 0


class Pluggable:
    def __init__(self, path, alloc, free):
        library = ctypes.CDLL(path)
        self.alloc = CFUNCTYPE(c_void_p, c_size_t, c_int, c_void_p)((alloc, library))
        self.free = CFUNCTYPE(None, c_void_p, c_size_t, c_int, c_void_p)((free, library))

    def allocator(self):
        return self

    def set_record_stream_fn(self, address):
        self.record_stream = CFUNCTYPE(None, c_void_p, c_void_p)(address)

    def set_reset_fn(self, address):
        self.empty_cache = CFUNCTYPE(None)(address)

    # These throw, which ctypes cannot catch; callbacks.cpp calls them.
    set_memory_fraction_fn = set_begin_allocate_to_pool = mock.Mock()


class Module(unittest.TestCase):
    def setUp(self):
        self.torch = mock.Mock(__version__="0")
        self.torch.version = SimpleNamespace(cuda=None if AMD else "13", hip="7" if AMD else None)
        self.torch.cuda.is_initialized.return_value = False
        self.torch.cuda.memory.CUDAPluggableAllocator = Pluggable
        self.change = self.torch.cuda.memory.change_current_allocator
        sys.modules["torch"] = self.torch
        strex_torch._installed = None

    def install(self):
        allocator = strex_torch.install()
        self.assertIs(strex_torch.install(), allocator)
        self.change.assert_called_once()
        return allocator, self.change.call_args.args[0]

    def test_threads_and_streams_allocate_through_the_hooks(self):
        allocator, hooks = self.install()

        def work(seed):
            hooks.free(hooks.alloc(1, 0, None), 1, 0, None)  # makes the device current
            choices, streams = random.Random(seed), [c_void_p(), c_void_p()]
            for stream in streams:
                call("cuStreamCreate", "hipStreamCreateWithFlags", byref(stream), 1)
            for _ in range(60):
                home, user = choices.sample(streams, 2)
                size, back = c_size_t(choices.randrange(1, 8 * MIB)), c_ubyte()
                pointer, one = c_void_p(hooks.alloc(size, 0, home)), c_size_t(1)
                call("cuMemsetD8Async", "hipMemsetD8Async", pointer, seed, one, home)
                call("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", byref(back), pointer, one, home)
                call("cuStreamSynchronize", "hipStreamSynchronize", home)
                self.assertEqual(back.value, seed)
                hooks.record_stream(pointer, user)
                call("cuMemsetD8Async", "hipMemsetD8Async", pointer, 0, one, user)
                hooks.free(pointer, size, 0, home)
            for stream in streams:
                allocator.release_stream(stream.value)
                call("cuStreamDestroy_v2", "hipStreamDestroy", stream)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(1, 5)))
        hooks.empty_cache()
        self.assertEqual(allocator.stats().reserved_bytes, 0)

    def test_statistics_and_trim(self):
        allocator, hooks = self.install()
        allocator.trim()
        allocator.reset_peaks()
        before, pointer = allocator.stats(), hooks.alloc(3 * MIB - 1, 0, None)
        during = allocator.stats()
        held = during.reserved_bytes
        counts = before.allocations + 1, before.frees
        expected = strex_torch.Stats(
            64 * MIB, 3 * MIB - 1, 3 * MIB, held, 0, 3 * MIB, held, *counts
        )
        self.assertEqual(during, expected)
        hooks.free(pointer, 0, 0, None)
        self.assertEqual(allocator.trim(), held)
        self.assertRaisesRegex(RuntimeError, "no device 7", allocator.stats, 7)

    def test_a_failed_install_says_why_and_changes_nothing(self):
        self.assertRaisesRegex(OSError, "STREX_CAPI_LIBRARY", strex_torch.install, "missing.so")
        self.torch.cuda.memory.CUDAPluggableAllocator = lambda *_: mock.Mock(allocator=object)
        self.assertRaisesRegex(RuntimeError, "lacks set_record_stream_fn", strex_torch.install)
        self.torch.cuda.is_initialized.return_value = True
        self.assertRaisesRegex(RuntimeError, "before PyTorch first uses", strex_torch.install)
        self.torch.version = SimpleNamespace(cuda=None, hip=None)
        self.assertRaisesRegex(RuntimeError, "neither CUDA nor ROCm", strex_torch.install)
        self.change.assert_not_called()


class Comparison(unittest.TestCase):
    def test_it_passes_only_if_every_run_has_the_same_losses(self):
        def run(loss):
            return compare_training.Result("card", [2.0, loss], 0.01, MIB, 2 * MIB)

        for other, passes, word in [
            (run(1.0), True, "identical"),
            (run(1.00001), True, "within"),
            (run(1.1), False, "DIFFERENT"),
            (run(float("nan")), False, "DIFFERENT"),
            (None, False, "failed"),
        ]:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                self.assertEqual(compare_training.report({"a": run(1.0), "b": other}), passes)
            self.assertIn(word, output.getvalue().splitlines()[-1])


if __name__ == "__main__":
    unittest.main()
