#!/bin/bash
# The real TensorFlow writes tensors of every type, in full and compact encodings, and says what it
# reads back from each. strex must load the same bytes.
. "$(dirname "$0")/lib.sh"

python="$(tensorflow_env)/bin/python"
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

TF_CPP_MIN_LOG_LEVEL=3 "$python" crates/strex-exec/tests/tensor_protos.py "$folder"
# The fixtures of the plain tests are still what TensorFlow writes.
diff crates/strex-exec/tests/tensor-protos.txt "$folder/few.txt"
STREX_TENSOR_PROTOS="$folder/all.txt" \
  cargo test -p strex-exec --features tensor-proto --test it -- --ignored --nocapture proto::
