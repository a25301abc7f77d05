#!/usr/bin/env bash
# Makes the bundle, and runs it over both stand-in drivers with no Rust and no compiler in reach.
. "$(dirname "$0")/lib.sh"

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cargo xtask bundle --debug --output "$scratch/bundle.tar.gz"
cd "$scratch"
tar -xzf bundle.tar.gz

# The stand-ins run their own images, so check that the real ones cover the same sources.
sources() { (cd "strex-bundle/$1" && printf '%s\n' *."$2" | cut -d. -f1); }
for target in compute_70 gfx90a gfx942 gfx1100 gfx1201; do
  diff <(sources kernels "$target") <(sources standins/kernels gfx942)
done

mkdir tools
for tool in cat date dirname env grep head nproc tail timeout uname; do
  ln -s "$(command -v "$tool")" tools/
done
for platform in cuda rocm; do
  env -i HOME="$scratch" PATH="$scratch/tools" strex-bundle/run.sh --standin "$platform" report.txt ||
    { cat report.txt && exit 1; }
  grep -q "stand-in $platform driver, not hardware" report.txt
  [ "$(grep -cE '^(check|whole-card|digits|benchmarks) +passed' report.txt)" = 4 ]
done

# With no driver it must fail, and not measure the CPU instead.
if STREX_DRIVER_PATH="$scratch/tools" strex-bundle/run.sh report.txt; then exit 1; fi
grep -q 'found no libamdhip64' report.txt
