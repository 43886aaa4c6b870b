#!/usr/bin/env bash
# Usage: tools/lint.sh
# Checks the format of all code, lints it, and type-checks the Python tools. Run tools/test.sh first.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"
cd "$root"

install_packages clang-format-19 clang-tidy-19 libomp-19-dev python3-venv shellcheck
if [[ ! -x $build/linters/bin/mypy ]]; then
  python3 -m venv "$build/linters"
  "$build/linters/bin/pip" install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
fi

files() { git ls-files -z --cached --others --exclude-standard "$@"; }

files '*.cc' '*.h' '*.cu' '*.cuh' '*.inc' | xargs -0 clang-format-19 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck --external-sources
"$build/linters/bin/ruff" format --check
"$build/linters/bin/ruff" check
"$build/linters/bin/mypy"

# In the batches in which they are compiled. clang cannot follow nvcc, so it sees the CUDA kernels as
# the emulator's C++. It also takes a deprecation within libstdc++ 12 for ours.
cp .clang-tidy "$build"
mkdir -p "$build/lint"
python3 -c 'import json, sys
print(json.dumps([entry for entry in json.load(sys.stdin) if " -x cu " not in entry["command"]]))' \
  <"$build/compile_commands.json" >"$build/lint/compile_commands.json"
run-clang-tidy-19 -p "$build/lint" -quiet -j "$(nproc)" \
  -extra-arg=-Wno-unknown-warning-option -extra-arg=-Wno-deprecated-declarations \
  -extra-arg=-DHWY_COMPILE_ONLY_STATIC
