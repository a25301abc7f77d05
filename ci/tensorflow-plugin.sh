#!/usr/bin/env bash
# The real TensorFlow wheel loads strex-tf over the host backend and over the stand-in CUDA driver,
# after the plugin's declarations have been compared with the wheel's headers.
. "$(dirname "$0")/lib.sh"

python=$(tensorflow_env)/bin/python
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
STREX_TENSORFLOW_INCLUDE="$packages/tensorflow/include" \
  cargo test --quiet --package strex-tf --lib -- --ignored --nocapture

# check LIBRARY CLASS...: runs those tests with that plugin.
check() {
  TF_PLUGGABLE_DEVICE_LIBRARY_PATH=$(realpath "${CARGO_TARGET_DIR:-target}/debug/$1") \
    "$python" crates/strex-tf/tests/plugin.py "${@:2}"
}
export STREX_PLATFORM=host TF_PER_DEVICE_MEMORY_LIMIT_MB=64 TF_CPP_MIN_LOG_LEVEL=2 RUST_BACKTRACE=0

cargo build --quiet --package strex-tf --no-default-features --example own_plugin
check examples/libown_plugin.so OwnKernels
cargo build --quiet --package strex-tf
check libstrex_tf.so Plugin BadSetting

# The stand-in aborts on a race between streams, which the host backend would seldom show.
standins=$(cargo xtask standins --only cuda)
eval "$standins"
STREX_PLATFORM=cuda STANDIN_DEVICES='h100*2' check libstrex_tf.so Plugin
