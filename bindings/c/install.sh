#!/usr/bin/env bash
# Builds the C library, and installs it with its header and its pkg-config and CMake files.
# On Linux it adds the MPI library, in a directory that the loader does not search.
# Every path in them is relative, so the prefix can be moved or packaged.
set -euo pipefail
usage="Usage: $0 PREFIX [--features nccl,rdma,redis,tls] [--profile release] [--target TRIPLE]"
fail() { printf '%s\n' "$@" >&2; exit 2; }

prefix= features= profile=release target=${CARGO_BUILD_TARGET:-}
while (($#)); do
    case $1 in
        -h | --help) echo "$usage"; exit ;;
        --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
        --prefix | --features | --profile | --target)
            (($# > 1)) || fail "$1 needs a value" "$usage"
            printf -v "${1#--}" %s "$2"
            shift 2 ;;
        -*) fail "unknown option $1" "$usage" ;;
        *) [ -z "$prefix" ] || fail "there are two prefixes: $prefix and $1" "$usage"; prefix=$1; shift ;;
    esac
done
[ -n "$prefix" ] || fail "$usage"
here=$(cd "$(dirname "$0")" && pwd)
manifest=--manifest-path=$here/Cargo.toml

# The number in the shared library's name. It would change only if the ABI broke.
abi=1
# What cargo makes, and what it is installed as. A DLL keeps its name, which its import library holds.
built_static=liballfold_c.a static=lib/liballfold.a built_import= import= link=()
case ${target:-$(rustc --print host-tuple)} in
    *-windows-msvc)
        built_shared=allfold_c.dll shared=bin/allfold_c.dll
        built_import=allfold_c.dll.lib import=lib/allfold.lib
        built_static=allfold_c.lib static=lib/allfold_static.lib ;;
    *-windows-*)
        built_shared=allfold_c.dll shared=bin/allfold_c.dll
        built_import=liballfold_c.dll.a import=lib/liballfold.dll.a ;;
    *-apple-*)
        built_shared=liballfold_c.dylib shared=lib/liballfold.$abi.dylib alias=lib/liballfold.dylib
        link=("-Clink-arg=-Wl,-install_name,@rpath/${shared#lib/}") ;;
    *)
        built_shared=liballfold_c.so shared=lib/liballfold.so.$abi alias=lib/liballfold.so
        link=("-Clink-arg=-Wl,-soname,${shared#lib/}") ;;
esac

# Cargo says where its outputs are, and rustc what the static library needs from the system.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
outputs=$(cargo rustc "$manifest" --lib --locked --profile "$profile" --features "$features" \
    ${target:+--target "$target"} --color never --message-format json-render-diagnostics \
    -- --print native-static-libs ${link[@]+"${link[@]}"} 2>"$log") || { cat "$log" >&2; exit 1; }
built=$(sed -n "s|.*\"\([^\"]*\)[/\\]$built_static\".*|\1|p" <<<"$outputs")
system_libraries=$(sed -n 's/^note: native-static-libs: //p' "$log" | tail -n 1)
version=$(cargo pkgid "$manifest")
version=${version##*[#@]}

# put MODE FILE PLACE. `install` unlinks first, which spares programs that have the old file mapped.
put() {
    mkdir -p "$prefix/$(dirname "$3")"
    install -m "$1" "$2" "$prefix/$3"
}

put 644 "$here/include/allfold.h" include/allfold.h
for licence in LICENSE-MIT LICENSE-APACHE; do
    put 644 "$here/../../$licence" "share/doc/allfold/$licence"
done
put 644 "$built/$built_static" "$static"
put 755 "$built/$built_shared" "$shared"
if [ -n "$import" ]; then
    put 644 "$built/$built_import" "$import"
else
    ln -sf "${shared#lib/}" "$prefix/$alias"
fi
if [[ ${target:-$(rustc --print host-tuple)} = *-linux-* ]]; then
    # With the same features, it shares the build above.
    cargo build "--manifest-path=$here/../mpi/Cargo.toml" --lib --locked --profile "$profile" \
        --features "$(sed -E 's|([^ ,]+/)?([^ ,]+)|allfold/\2|g' <<<"$features")" \
        ${target:+--target "$target"} 2>"$log" || { cat "$log" >&2; exit 1; }
    put 755 "$built/liballfold_mpi.so" lib/allfold/liballfold_mpi.so
    ln -sf liballfold_mpi.so "$prefix/lib/allfold/libmpi.so.12"
fi
for template in "$here"/package/*.in; do
    name=$(basename "$template" .in)
    sed -e "s|@version@|$version|; s|@shared@|$shared|; s|@import@|$import|; s|@static@|$static|" \
        -e "s|@system_libraries@|$system_libraries|" "$template" >"$log"
    case $name in
        *.pc) put 644 "$log" "lib/pkgconfig/$name" ;;
        *) put 644 "$log" "lib/cmake/allfold/$name" ;;
    esac
done
echo "Installed allfold $version in $prefix"
