#!/bin/sh
# Checks and measures strex on this machine's GPU, in under five minutes, and writes one report.
# Usage: run.sh [--standin] [cuda|rocm] [REPORT]
# With --standin it uses the stand-in drivers, which need no GPU and say nothing of one.
set -u
here=$(cd "$(dirname "$0")" && pwd)
deadline=$(($(date +%s) + 285))

platforms=${STREX_PLATFORM:-cuda rocm}
report=strex-report.txt
standin=false
sample_ms=1000
for argument; do
  case $argument in
    --standin) standin=true ;;
    [Cc][Uu][Dd][Aa]) platforms=cuda ;;
    [Rr][Oo][Cc][Mm]) platforms=rocm ;;
    -*) sed -n '2,4s/^# //p' "$0" >&2 && exit 2 ;;
    *) report=$argument ;;
  esac
done
true >"$report" || exit 2

export STREX_PRECOMPILED_DIR="$here/kernels"
if $standin; then
  export STREX_PRECOMPILED_DIR="$here/standins/kernels" STREX_DRIVER_PATH="$here/standins"
  export LD_LIBRARY_PATH="$here/standins${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
fi

summary=
result=0
note() {
  printf '%-12s %s\n' "$1" "$2"
  summary=$(printf '%s\n%-12s %s' "$summary" "$1" "$2")
}

# step NAME SECONDS COMMAND...: adds the command's output to the report.
step() {
  name=$1 seconds=$2 start=$(date +%s)
  shift 2
  [ $((start + seconds)) -le "$deadline" ] || seconds=$((deadline - start))
  if [ "$seconds" -le 0 ]; then
    note "$name" "FAILED: the five minutes were over before it could start"
    result=1
    return 1
  fi
  printf '\n== %s\n' "$name" >>"$report"
  timeout -k 5 "$seconds" "$@" >>"$report" 2>&1
  status=$?
  case $status in
    0) note "$name" "passed in $(($(date +%s) - start)) s" && return ;;
    124) note "$name" "FAILED: stopped after $seconds s" ;;
    *) note "$name" "FAILED with status $status" ;;
  esac
  result=1
  return 1
}

# Take the first platform that works. If none does, the report gives the last one's reason.
for STREX_PLATFORM in $platforms; do
  export STREX_PLATFORM
  timeout 20 "$here/strex" devices >/dev/null 2>&1 && break
done

{
  cat "$here/BUILD"
  echo "date: $(date -u '+%Y-%m-%d %H:%M UTC')"
  echo "system: $(uname -srm), $(nproc) cores"
  head -n 1 /proc/driver/nvidia/version /sys/module/amdgpu/version 2>/dev/null
} >>"$report"

if step devices 20 "$here/strex" devices; then
  if grep -q '(stand-in)' "$report"; then
    # A stand-in's timings mean nothing, so take as few as possible.
    standin=true sample_ms=0
    note evidence "stand-in $STREX_PLATFORM driver, not hardware"
  else
    note evidence "platform $STREX_PLATFORM"
  fi
  # Importing PyTorch is slow, so do it first, where its time counts against the deadline.
  no_pytorch="python3 has no PyTorch that sees a GPU"
  if $standin; then
    no_pytorch="PyTorch needs a real GPU"
  elif timeout 30 python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
    no_pytorch=
  fi
  # A check that hangs is given up early, so that the later ones still run.
  step check 120 "$here/strex" check --time-limit 20 && note "" "$(tail -n 1 "$report")"
  step whole-card 60 "$here/strex" check --time-limit 25 whole-card && note "" "$(tail -n 1 "$report")"
  step digits 60 "$here/digits" && note "" "$(tail -n 1 "$report")"
  step benchmarks 150 "$here/benchmarks" driver --sample-ms "$sample_ms"
  if [ -n "$no_pytorch" ]; then
    note pytorch "did not run: $no_pytorch"
  else
    step pytorch 150 env STREX_CAPI_LIBRARY="$here/libstrex_capi.so" python3 "$here/compare_training.py"
  fi
fi

printf '\n== summary%s\n' "$summary" >>"$report"
echo "The report is $report"
exit $result
