# shellcheck shell=bash disable=SC2034
# What the other scripts share: installing packages and building. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${TESSERA_BUILD_DIR:-$root/build}
mpirun=(mpirun --allow-run-as-root --oversubscribe)

library_packages=(libabsl-dev libcli11-dev libdnnl-dev libhwy-dev libopenmpi-dev
  libtomlplusplus-dev libxxhash-dev nlohmann-json3-dev openmpi-bin)
build_packages=(cmake g++ ninja-build "${library_packages[@]}")
[[ $(uname -m) == x86_64 ]] || build_packages+=(libopenblas-dev)
test_packages=(libboost-context-dev libgmock-dev libgtest-dev python3-pytest)

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# Installs those of these Debian packages that are missing. A conda environment has its own, and so
# has a machine where TESSERA_NO_INSTALL is set.
install_packages() {
  [[ -z ${TESSERA_NO_INSTALL:-} && ! -e ${CONDA_PREFIX:-/nowhere}/include/dnnl.h ]] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so nothing is installed; see docs/building.md." >&2
    return 0
  fi
  local package missing=() sudo=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "installing ${missing[*]} needs root; see docs/building.md"
    sudo=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints how many GPUs CUDA may use. nvidia-smi itself does not heed CUDA_VISIBLE_DEVICES.
count_gpus() {
  local all visible
  all=$(nvidia-smi --list-gpus 2>/dev/null | grep -c ^GPU) || true
  [[ -v CUDA_VISIBLE_DEVICES ]] || { echo "$all" && return; }
  # The list ends at its first negative entry.
  visible=$(tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | sed '/^-/,$d' | grep -c .) || true
  echo $((visible < all ? visible : all))
}

# configure <folder> [<CMake option>...]
configure() {
  local folder=$1 options=()
  shift
  if [[ ! -e $folder/CMakeCache.txt ]]; then
    if command -v ninja >/dev/null; then options+=(-G Ninja); fi
    if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache); fi
  fi
  cmake -S "$root" -B "$folder" --log-level=WARNING "${options[@]}" "$@"
}

# compile <folder> [<target>...]
compile() {
  local folder=$1
  shift
  # A compiler takes up to 1.5 GiB.
  local room=$(($(awk '/MemAvailable/ { print $2 }' /proc/meminfo) / 1500000 + 1))
  cmake --build "$folder" --parallel $((room < $(nproc) ? room : $(nproc))) --target "${@:-all}"
}
