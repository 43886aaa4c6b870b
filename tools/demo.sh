#!/usr/bin/env bash
# Usage: tools/demo.sh [TEXT_FILE]
# Installs what is missing, builds, and trains the tiny model on two ranks for about a minute. The
# default text is Tessera's own source.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then exec sed -n '2,4s/^# //p' "$0"; fi
(($# <= 1)) || fail "give at most one text file"
(($# == 0)) || [[ -f $1 && -s $1 ]] || fail "$1 is missing or empty"

install_packages "${build_packages[@]}"
options=()
[[ -e $build/build.ninja || -e $build/Makefile ]] || options+=(-DTESSERA_TESTS=OFF)
configure "$build" "${options[@]}"
compile "$build" tessera_command

text=${1:-$build/demo.txt}
if (($# == 0)); then
  find "$root"/{tensor,collectives,autograd,runtime,models} -name '*.cc' -o -name '*.h' |
    LC_ALL=C sort | xargs -d '\n' cat >"$text"
fi

# Two ranks cannot share a GPU.
device=cpu
if (($(count_gpus) >= 2)); then device=auto; fi
out=$(mktemp -d "$build/demo-XXXX")
set -x
"${mpirun[@]}" -n 2 "$build/bin/tessera" train --model tiny --data "$text" --out "$out" \
  --device "$device" --steps 600
