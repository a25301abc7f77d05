#!/usr/bin/env bash
# Packages the crates, and uses them as a stranger would: from new crates outside the checkout, both
# from the packages and from a git URL. The git URL has the last commit, not the working tree.
. "$(dirname "$0")/lib.sh"

root=$PWD
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR STREX_PLATFORM=host
scratch=$(mktemp -d)
# The C libraries have no hash in their file names, so building their packages overwrites the
# workspace's own builds. Remove them at the end, so that Cargo builds them again.
trap 'rm -rf "$scratch"; cd "$root" && cargo clean --quiet -p strex-capi -p strex-tf' EXIT

published_crates >"$scratch/crates"

echo "Packaging"
rm -f "$CARGO_TARGET_DIR"/package/*.crate
mapfile -t published < <(awk '{ print "--package=" $1 }' "$scratch/crates")
cargo package --quiet --allow-dirty "${published[@]}"
mkdir "$scratch/packages"
echo '[patch.crates-io]' >"$scratch/patch.toml"
while read -r name _; do
  mkdir "$scratch/packages/$name"
  tar -xmzf "$CARGO_TARGET_DIR/package/$name"-[0-9]*.crate -C "$scratch/packages/$name" --strip-components 1
  for file in README.md LICENSE-MIT LICENSE-APACHE; do
    [ -s "$scratch/packages/$name/$file" ] || { echo "$name has no $file" >&2 && exit 1; }
  done
  echo "$name = { path = \"$scratch/packages/$name\" }" >>"$scratch/patch.toml"
done <"$scratch/crates"

# new_crate DEPENDENCY...: makes an empty crate with those lines as its dependencies, and enters it.
new_crate() {
  rm -rf "$scratch/user"
  mkdir -p "$scratch/user/src"
  cd "$scratch/user"
  cp "$root/Cargo.lock" "$root/rust-toolchain.toml" .
  printf '%s\n' '[package]' 'name = "user"' 'edition = "2024"' '[profile.dev]' 'debug = false' \
    '[dependencies]' "$@" >Cargo.toml
  cat "$scratch/patch.toml" >>Cargo.toml
}

# first_example FILE: prints the first Rust block of a page.
first_example() {
  awk '/^```/ && on { exit } on; /^```rust$/ { on = 1 }' "$1"
}

while read -r name library features; do
  [ "$library" = True ] || continue
  for feature in "" $features; do
    echo "$name alone${feature:+, with only $feature}"
    new_crate "$name = { version = \"*\", default-features = false, features = [${feature:+\"$feature\"}] }"
    echo "pub use ${name//-/_};" >src/lib.rs
    cargo check --quiet
  done
  if [[ $name == strex-bfc || $name == strex-desc ]]; then
    tree=$(cargo tree --quiet --prefix none)
    if grep -E '^(cudarc|libloading|strex-(platform|driver|cuda|rocm)) ' <<<"$tree"; then
      echo "$name pulls in a GPU crate" >&2
      exit 1
    fi
  fi
done <"$scratch/crates"

echo "saxpy on strex-device and one backend, without the facade"
new_crate 'strex-device = "*"' 'strex-host = "*"'
{
  echo 'fn main() -> strex_device::Result<()> {'
  first_example "$scratch/packages/strex-device/README.md" | sed 's/^# //'
  echo '}'
} >src/main.rs
cargo run --quiet

for source in '"*"' "{ git = \"file://$root\" }"; do
  echo "The README's example and the digits job, on strex = $source"
  new_crate "strex = $source"
  first_example "$root/README.md" >src/main.rs
  mkdir src/bin
  cp -r "$scratch/packages/strex/examples/digits" src/bin/
  cargo run --quiet --bin user | grep 'saxpy ran'
  cargo run --quiet --bin digits | tail -n 1 | grep -E '^accuracy (9[5-9]|100)\.'
done

echo "cargo install from git"
cargo install --quiet --debug --git "file://$root" --root "$scratch/installed" strex-cli
"$scratch/installed/bin/strex" check
