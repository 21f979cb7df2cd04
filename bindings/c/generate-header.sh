#!/usr/bin/env bash
# Writes include/allfold.h from the sources, or with --check fails if that would change it.
# It needs the cbindgen that .ci/c installs; other versions lay the header out differently.
set -euo pipefail
cd "$(dirname "$0")"
header=$(cbindgen --quiet --config cbindgen.toml src/lib.rs)
case ${1:-} in
    "") printf '%s\n' "$header" >include/allfold.h ;;
    --check) diff -u include/allfold.h - <<<"$header" || { echo "allfold.h is stale: run $0" >&2; exit 1; } ;;
    *) echo "Usage: $0 [--check]" >&2; exit 2 ;;
esac
