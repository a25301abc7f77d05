"""Has TensorFlow write tensors, and read each back, into FOLDER/all.txt and a sample, few.txt.

A line is `type encoding shape message values`, the last two in hexadecimal. The values are those
that TensorFlow's C++ parser gives, or `unsupported` for a type that is not plain data.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2, types_pb2
from tensorflow.core.protobuf import config_pb2
from tensorflow.python.grappler import tf_optimizer

Case = tuple[str, tensor_pb2.TensorProto]
NOT_PLAIN = ("DT_STRING", "DT_RESOURCE", "DT_VARIANT")
# These types are in the sample with every small encoding, and the others with the first alone.
SAMPLED = ("DT_FLOAT", "DT_INT8", "DT_BOOL", "DT_HALF", "DT_COMPLEX128")


def values(dtype: tf.DType, count: int) -> np.ndarray:
    """Values from all over the type's range. Random bits make NaNs and subnormals among them."""
    rng = np.random.RandomState(dtype.as_datatype_enum)
    if dtype.is_bool:
        return np.arange(count) % 3 != 2
    if dtype.name in ("int2", "int4", "uint2", "uint4", "float4_e2m1fn"):
        return rng.randint(-8, 8, count).astype(dtype.as_numpy_dtype)
    return np.frombuffer(rng.bytes(count * dtype.size), dtype.as_numpy_dtype).copy()


def folded(array: np.ndarray) -> tensor_pb2.TensorProto:
    """The constant that the graph optimizer makes of an array, which it may compact, in C++."""
    with tf.Graph().as_default() as graph:
        out = tf.reverse(tf.constant(array[::-1]), [0], name="folded")
        graph.add_to_collection("train_op", out)
        meta = tf.compat.v1.train.export_meta_graph()
    config = config_pb2.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("constfold")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    nodes = tf_optimizer.OptimizeGraph(config, meta).node
    proto = next(node for node in nodes if node.name == "folded").attr["value"].tensor
    assert proto.dtype, "the optimizer did not fold it"
    return proto


def cases(dtype: tf.DType) -> Iterator[Case]:
    many = values(dtype, 3000)
    yield "short", tf.make_tensor_proto(many[:2], dtype, shape=[5])
    yield "full", tf.make_tensor_proto(many[:4].reshape(2, 2), dtype)
    yield "scalar", tf.make_tensor_proto(many[:1], dtype, shape=[])
    yield "splat", tf.make_tensor_proto(many[:1], dtype, shape=[2, 3])
    yield "empty", tf.make_tensor_proto(many[:0], dtype, shape=[2, 0])
    yield "zeros", tf.make_tensor_proto(many[:0], dtype, shape=[3])
    yield "large-full", tf.make_tensor_proto(many.reshape(10, 3, 100), dtype)
    yield "large-short", tf.make_tensor_proto(many, dtype, shape=[7, 1001])
    yield "large-splat", tf.make_tensor_proto(many[1:2], dtype, shape=[101, 99])
    # The ops that write in C++ have kernels only for the older types.
    if dtype.as_datatype_enum <= types_pb2.DT_UINT64 and not dtype.is_quantized:
        message = tf.io.serialize_tensor(many.reshape(30, 100)).numpy()
        yield "large-serialized", tensor_pb2.TensorProto.FromString(message)
        yield "large-folded", folded(np.concatenate([many[:9], many[9:10].repeat(500)]))
        yield "large-folded-zeros", folded(np.zeros(500, many.dtype))


def line(name: str, encoding: str, proto: tensor_pb2.TensorProto) -> str:
    message = proto.SerializeToString()
    shape = ",".join(str(side.size) for side in proto.tensor_shape.dim)
    if name in NOT_PLAIN:
        read = "unsupported"
    else:
        read = "=" + tf.io.parse_tensor(message, proto.dtype).numpy().tobytes().hex()
    return f"{name} {encoding} [{shape}] {message.hex()} {read}\n"


def main(folder: Path) -> None:
    header = f"# Written by TensorFlow {tf.__version__}, through tensor_protos.py.\n"
    everything, few = [header], [header]
    for name, number in types_pb2.DataType.items():
        if name == "DT_INVALID" or name.endswith("_REF"):
            continue
        if name == "DT_STRING":
            made = [("full", tf.make_tensor_proto([b"one", b"two"]))]
        elif name in NOT_PLAIN:
            made = [("bare", tensor_pb2.TensorProto(dtype=number))]
        else:
            made = list(cases(tf.as_dtype(number)))
        for index, (encoding, proto) in enumerate(made):
            everything.append(line(name, encoding, proto))
            if index == 0 or (name in SAMPLED and not encoding.startswith("large")):
                few.append(everything[-1])
    (folder / "all.txt").write_text("".join(everything))
    (folder / "few.txt").write_text("".join(few))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
