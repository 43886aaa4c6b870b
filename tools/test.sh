#!/usr/bin/env bash
# Usage: tools/test.sh [--full]
# Installs what is missing, builds, and runs the tests. --full adds the exhaustive runs, a build
# without CUDA, and the sanitizers. Only --full and CI install PyTorch and transformers (1 GiB) for
# the tests that need them; TESSERA_TRANSFORMERS_PYTHON names a Python that has them, and pytest.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

case "$*" in
  "" | --full) ;;
  -h | --help) exec sed -n '2,5s/^# //p' "$0" ;;
  *) fail "unknown option $*; the only one is --full" ;;
esac

# run_tests <folder> [<CTest option>...]
run_tests() {
  # Most tests spend much of their time waiting for MPI to start.
  ctest --test-dir "$@" --output-on-failure --no-tests=error --parallel $(($(nproc) + 1))
}

install_packages "${build_packages[@]}" "${test_packages[@]}"
if [[ -z ${TESSERA_TRANSFORMERS_PYTHON:-} && ($* == --full || -n ${CI:-}) ]]; then
  install_transformers
fi
python_option=-DTESSERA_TRANSFORMERS_PYTHON=$(transformers_python)
configure "$build" -DTESSERA_TESTS=ON "$python_option" ${CI:+-DTESSERA_WERROR=ON}
compile "$build"
if [[ $* != --full ]]; then
  run_tests "$build"
  exit
fi
run_tests "$build" -C Full

# The examples' build knows nothing of sanitizers.
configure "$build-address" -DTESSERA_SANITIZE=address,undefined -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
  "$python_option"
compile "$build-address"
run_tests "$build-address" --exclude-regex examples

configure "$build-thread" -DTESSERA_SANITIZE=thread -DCMAKE_CXX_FLAGS_RELEASE=-O1 -DTESSERA_CUDA=OFF
compile "$build-thread" tensor_test runtime_test
run_tests "$build-thread" --tests-regex '^(tensor|runtime_[13])$'
