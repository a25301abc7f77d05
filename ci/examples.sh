#!/usr/bin/env bash
# Runs the cuBLAS and NCCL examples: on this machine's cards if it can, and over stand-ins.
. "$(dirname "$0")/lib.sh"

cargo build --quiet --package strex --all-features --example cublas --example nccl
examples="${CARGO_TARGET_DIR:-target}/debug/examples"

# An example that cannot run says why, and exits with 77.
run_or_explain() {
  "$examples/$1" || [ $? = 77 ]
}

echo "On this machine:"
run_or_explain cublas
run_or_explain nccl

standins=$(cargo xtask standins --only cuda)
eval "$standins"
export STREX_PLATFORM=cuda STANDIN_DEVICES='h100*3' STREX_SIM_SCHEDULE=late
unset CUDA_VISIBLE_DEVICES

libraries=$(mktemp -d)
trap 'rm -r "$libraries"' EXIT
"${CXX:-c++}" -shared -fPIC -o "$libraries/libcublas.so" ci/standin-libraries.cpp "$STREX_DRIVER_PATH/libcuda.so.1"
ln -s libcublas.so "$libraries/libnccl.so"

echo "Over stand-ins for the driver and both libraries:"
export LD_LIBRARY_PATH="$libraries:$LD_LIBRARY_PATH"
"$examples/cublas"
"$examples/nccl"
