#!/usr/bin/env bash
# Builds the tool that replays a trace through TensorFlow's own allocator, and prints its path.
. "$(dirname "$0")/lib.sh"

peer="${STREX_SHARED_DIR:?set it to the folder that holds peers/tensorflow}/peers/tensorflow"
python="$(tensorflow_env)/bin/python"
tool="$STREX_CI_CACHE/tf_bfc_replay-$(cat "$peer"/* "$(dirname "$python")/../installed" | cksum | cut -d' ' -f1)"
(
  flock 9
  if [ ! -x "$tool" ]; then
    PYTHON="$python" sh "$peer/build.sh" "$tool.partial"
    mv "$tool.partial" "$tool"
  fi
) 9>"$tool.lock" >&2
echo "$tool"
