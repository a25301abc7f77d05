"""The plugin under the real TensorFlow. ci/tensorflow-plugin.sh names it and sets a cap."""

import os
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

DEVICE = "/device:STREX:0"
MIB = 1 << 20
CAP = int(os.environ["TF_PER_DEVICE_MEMORY_LIMIT_MB"]) * MIB
FIGURES = ("in_use", "peak_in_use", "reserved", "peak_reserved", "limit", "allocations")

tf.config.set_soft_device_placement(False)


@tf.function(autograph=False)
def figures():
    with tf.device(DEVICE):
        graph = tf.compat.v1.get_default_graph()
        return graph.create_op("StrexMemoryStats", [], [tf.int64]).outputs[0]


def stats():
    return dict(zip(FIGURES, figures().numpy().tolist(), strict=True))


def put(array, device=DEVICE):
    with tf.device("/CPU:0"):
        tensor = tf.constant(array)
    with tf.device(device):
        return tf.identity(tensor)


def relu(tensor):
    with tf.device(DEVICE):
        return tf.nn.relu(tensor)


class Plugin(unittest.TestCase):
    def test_the_device_is_listed(self):
        first = tf.config.list_physical_devices("STREX")[0]
        self.assertEqual(first.name, "/physical_device:STREX:0")

    def test_threads_get_their_own_tensors_back(self):
        def work(seed):
            random = np.random.default_rng(seed)
            for _ in range(25):
                array = random.standard_normal(random.integers(1, 50_000), dtype=np.float32)
                tensor = put(array)
                self.assertTrue(tensor.backing_device.endswith(DEVICE))
                np.testing.assert_array_equal(relu(tensor).numpy(), np.maximum(array, 0))
                np.testing.assert_array_equal(tensor.numpy(), array)

        before = stats()
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
        self.assertGreaterEqual(stats()["allocations"] - before["allocations"], 6 * 25 * 2)

    def test_tensors_move_between_devices(self):
        array = np.arange(1000, dtype=np.float32)
        tensor = put(array)
        for device in tf.config.list_logical_devices("STREX"):
            with tf.device(device.name):
                tensor = tf.nn.relu(tf.identity(tensor))
            self.assertEqual(tensor.backing_device[-7:], device.name[-7:])
        np.testing.assert_array_equal(tensor.numpy(), array)

    def test_the_kernel_matches_the_cpu_on_any_shape(self):
        special = np.array([np.nan, np.inf, -np.inf, -1, 2], np.float32)
        for array in (special, np.float32(-3), np.zeros((2, 0, 3), np.float32)):
            with tf.device("/CPU:0"):
                expected = tf.nn.relu(array).numpy()
            result = relu(put(array))
            self.assertTrue(result.backing_device.endswith(DEVICE))
            np.testing.assert_array_equal(result.numpy(), expected, strict=True)

    def test_a_graph_runs_the_kernel_between_ops_on_the_cpu(self):
        @tf.function(autograph=False)
        def step(x):
            for _ in range(4):
                with tf.device("/CPU:0"):
                    x = 1 - x * 2
                x = relu(x)
            return x

        array = np.linspace(-2, 2, 4096, dtype=np.float32)
        before, result = stats(), step(array).numpy()
        for _ in range(4):
            array = np.maximum(1 - array * 2, 0)
        np.testing.assert_array_equal(result, array)
        self.assertGreaterEqual(stats()["allocations"] - before["allocations"], 8)

    def test_the_statistics_follow_the_tensors(self):
        before = stats()
        tensor = put(np.ones(8 * MIB, np.uint8))
        during = stats()
        self.assertEqual(during["in_use"] - before["in_use"], 8 * MIB)
        self.assertEqual(during["limit"], CAP)
        self.assertLessEqual(during["in_use"], during["peak_in_use"])
        self.assertLessEqual(during["in_use"], during["reserved"])
        del tensor
        self.assertEqual(stats()["in_use"], before["in_use"])

    def test_an_op_over_the_cap_is_resource_exhausted_and_the_device_goes_on(self):
        tensor = put(np.ones(CAP * 5 // 8 // 4, np.float32))
        with self.assertRaises(tf.errors.ResourceExhaustedError):
            relu(tensor)
        del tensor
        self.assertEqual(relu(put([-1.0, 5.0])).numpy().tolist(), [0, 5])
        self.assertLessEqual(stats()["peak_reserved"], CAP)

    def test_a_copy_over_the_cap_is_an_error(self):
        with self.assertRaisesRegex(tf.errors.InternalError, "Dst tensor is not initialized"):
            put(np.ones(CAP + MIB, np.uint8))


class OwnKernels(unittest.TestCase):
    """These need the library of own/plugin.rs."""

    def test_they_run(self):
        with tf.device(DEVICE):
            ones = tf.raw_ops.OnesLike(x=put(np.zeros((2, 3), np.float32)))
        self.assertTrue(ones.backing_device.endswith(DEVICE))
        np.testing.assert_array_equal(ones.numpy(), np.ones((2, 3), np.float32), strict=True)

    def test_a_mistake_or_a_panic_fails_only_the_op(self):
        causes = ["does not hold i64", "out of range", "no output 1", "no tensor can", "panicked"]
        for length, cause in enumerate(causes, start=1):
            with self.assertRaisesRegex(tf.errors.OpError, cause), tf.device(DEVICE):
                tf.negative(put(np.zeros(length, np.float32)))


class BadSetting(unittest.TestCase):
    def test_it_is_named_and_tensorflow_goes_on_without_the_device(self):
        code = "import tensorflow as tf; print(tf.abs(-2).device, tf.config.list_logical_devices())"
        child = subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | {"STREX_PLATFORM": "abacus"},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(child.returncode, 0, child.stderr)
        self.assertNotIn("STREX", child.stdout)
        self.assertIn("abacus", child.stderr)


if __name__ == "__main__":
    unittest.main()
