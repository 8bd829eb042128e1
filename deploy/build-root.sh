#!/bin/sh
# Builds the image's whole file system, on Debian: build-root.sh amd64|arm64 FOLDER
set -eu

case "$1" in
  amd64) machine=x86_64 compiler=gcc-x86-64-linux-gnu ;;
  arm64) machine=aarch64 compiler=gcc-aarch64-linux-gnu ;;
  *) echo "the architecture must be amd64 or arm64, not '$1'" >&2; exit 2 ;;
esac
target=$machine-unknown-linux-gnu

if [ "$machine" != "$(uname -m)" ]; then
  apt-get update
  apt-get install --yes --no-install-recommends "$compiler" "libc6-dev-$1-cross"
  rustup target add "$target"
fi

# Linked statically, so the image needs no libraries. glibc resolves names by itself since 2.34.
RUSTFLAGS="-C target-feature=+crt-static -C linker=$machine-linux-gnu-gcc" \
  cargo build --release --locked --no-default-features --target "$target"
install -D -m 755 "${CARGO_TARGET_DIR:-target}/$target/release/azscale" "$2/azscale"
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$2/etc/ssl/certs/ca-certificates.crt"
