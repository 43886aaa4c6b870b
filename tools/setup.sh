# shellcheck shell=bash disable=SC2034
# What the other scripts share: installing dependencies and building. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${TESSERA_BUILD_DIR:-$root/build}
mpirun=(mpirun --allow-run-as-root --oversubscribe)

library_packages=(libabsl-dev libcli11-dev libdnnl-dev libhwy-dev libopenmpi-dev
  libtomlplusplus-dev libxxhash-dev nlohmann-json3-dev openmpi-bin zlib1g-dev)
build_packages=(cmake g++ ninja-build "${library_packages[@]}")
[[ $(uname -m) == x86_64 ]] || build_packages+=(libopenblas-dev)
test_packages=(libboost-context-dev libgmock-dev libgtest-dev python3-pytest)

# NVIDIA publishes the header-only cuDNN frontend in a wheel. The headers are the same for every
# Python and processor, so all machines take this one: CPython 3.11 on x86-64.
cudnn_frontend_version=1.35.0
cudnn_frontend_sha256=a613d8cf3bc9bfc675474da5d7dd9081b21409ddc1d211163a82948ad6eb7c02
cudnn_frontend_cache=$root/.cache/cudnn-frontend-$cudnn_frontend_version

# The Python that tests prepare_tokens.py and loads exports. New pins make a new folder.
torch_version=2.13.0
transformers_pins=(jinja2==3.1.6 numpy==2.4.6 peft==0.22.0 pytest==9.2.0 tensorboard==2.22.0
  tokenizers==0.23.3 transformers==5.27.1)
transformers_cache=$root/.cache/transformers-$(cksum <<<"$torch_version ${transformers_pins[*]}" | cut -d' ' -f1)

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

# download_cudnn_frontend <scratch folder>
# Leaves the headers and licenses in the folder's unpacked/.
download_cudnn_frontend() {
  local scratch=$1 python=python3
  if ! "$python" -m pip --version &>/dev/null; then
    (install_packages python3-pip) >&2 || return
    python=/usr/bin/python3
  fi
  echo "nvidia-cudnn-frontend==$cudnn_frontend_version --hash=sha256:$cudnn_frontend_sha256" \
    >"$scratch/requirements.txt"
  "$python" -m pip download --quiet --disable-pip-version-check --no-input --retries 2 --no-deps \
    --only-binary :all: --implementation cp --python-version 3.11 --abi cp311 \
    --platform manylinux_2_28_x86_64 --require-hashes -r "$scratch/requirements.txt" \
    --dest "$scratch" || return
  "$python" -c 'import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wanted = [n for n in wheel.namelist() if n.startswith("include/") or ".dist-info/licenses/" in n]
wheel.extractall(sys.argv[2], wanted)' "$scratch"/*.whl "$scratch/wheel" &&
    mkdir "$scratch/unpacked" &&
    mv "$scratch"/wheel/{include,*.dist-info/licenses} "$scratch/unpacked"
}

# Fills $cudnn_frontend_cache, once. Returns 1 if it cannot, and exits if the hash is wrong.
fetch_cudnn_frontend() {
  [[ ! -d $cudnn_frontend_cache ]] || return 0
  [[ -z ${TESSERA_NO_INSTALL:-} ]] || return 1
  echo "Fetching cuDNN frontend $cudnn_frontend_version"
  local scratch complaint
  mkdir -p "${cudnn_frontend_cache%/*}" && scratch=$(mktemp -d "$cudnn_frontend_cache.XXXXXX") || return 1
  if complaint=$(download_cudnn_frontend "$scratch" 2>&1); then
    # One rename, so that no build sees half of the headers. Another script may have got there first.
    complaint=$(mv -T "$scratch/unpacked" "$cudnn_frontend_cache" 2>&1) || true
  fi
  rm -rf "$scratch"
  [[ ! -d $cudnn_frontend_cache ]] || return 0
  echo "$complaint" >&2
  [[ $complaint != *"DO NOT MATCH THE HASHES"* ]] ||
    fail "the cuDNN frontend's wheel does not have the pinned SHA-256 hash, so it was discarded"
  return 1
}

# Fills $transformers_cache, once. conda-forge has a PyTorch without CUDA. Without a conda client,
# pip has to take the default build, which brings gigabytes of CUDA libraries.
install_transformers() {
  [[ ! -e $transformers_cache/complete && -z ${TESSERA_NO_INSTALL:-} ]] || return 0
  echo "Installing PyTorch and transformers in $transformers_cache"
  local conda pins=("${transformers_pins[@]}")
  rm -rf "$transformers_cache"
  if conda=$(type -P micromamba || type -P mamba || type -P conda); then
    "$conda" create --quiet --yes --prefix "$transformers_cache" --override-channels \
      --channel conda-forge python=3.12 pip "pytorch=$torch_version=cpu_generic*"
  else
    install_packages python3-venv
    python3 -m venv "$transformers_cache"
    pins+=("torch==$torch_version")
  fi
  PIP_ROOT_USER_ACTION=ignore "$transformers_cache/bin/python" -m pip install --quiet --no-input \
    --disable-pip-version-check --no-compile "${pins[@]}"
  touch "$transformers_cache/complete"
}

# Prints the Python that has PyTorch and transformers, if there is one.
transformers_python() {
  if [[ -n ${TESSERA_TRANSFORMERS_PYTHON:-} ]]; then
    echo "$TESSERA_TRANSFORMERS_PYTHON"
  elif [[ -e $transformers_cache/complete ]]; then
    echo "$transformers_cache/bin/python"
  fi
}

# cmake_variable <name> <folder> [<CMake option>...]
# Prints the value that the options give the variable, or else the folder's cache.
cmake_variable() {
  local name=$1 cache=$2/CMakeCache.txt
  shift 2
  { [[ ! -e $cache ]] || cat "$cache"; printf '%s\n' "${@#-D}"; } |
    sed -En "s/^$name(:[A-Z]+)?=//p" | tail -n 1
}

# builds_cuda <folder> [<CMake option>...]
# Whether this configuration will find nvcc. It looks where cmake/Cuda.cmake does.
builds_cuda() {
  local enabled nvcc toolkit
  enabled=$(cmake_variable TESSERA_CUDA "$@")
  [[ ! ${enabled^^} =~ ^(OFF|NO|N|FALSE|0)$ ]] || return 1
  for nvcc in "$(cmake_variable CMAKE_CUDA_COMPILER "$@")" "${CUDACXX:-}" nvcc; do
    if command -v "$nvcc" >/dev/null; then return 0; fi
  done
  for toolkit in "$(cmake_variable CUDAToolkit_ROOT "$@")" "${CUDAToolkit_ROOT:-}" "${CUDA_HOME:-}" \
    "${CUDA_PATH:-}" /usr/local/cuda /opt/cuda; do
    if [[ -n $toolkit ]] && [[ -x $toolkit/bin/nvcc || -x $toolkit/nvcc ]]; then return 0; fi
  done
  return 1
}

# configure <folder> [<CMake option>...]
configure() {
  local folder=$1 options=() frontend
  shift
  frontend=$(cmake_variable CUDNN_FRONTEND_ROOT "$folder" "$@")
  if [[ -n ${CUDNN_FRONTEND_ROOT:-} ]]; then
    options+=("-DCUDNN_FRONTEND_ROOT=$CUDNN_FRONTEND_ROOT")
  elif [[ -d $frontend && $frontend != "$root"/.cache/* ]]; then
    : # The user has given CMake a copy of their own.
  elif builds_cuda "$folder" "$@"; then
    if fetch_cudnn_frontend; then
      options+=("-DCUDNN_FRONTEND_ROOT=$cudnn_frontend_cache")
    elif [[ -z ${TESSERA_NO_INSTALL:-} ]]; then
      [[ -z ${CI:-} ]] || fail "could not fetch the cuDNN frontend, which CI must build with"
      echo "Could not fetch the cuDNN frontend, so this build has no fused attention. Run this again" \
        "with a network, or set CUDNN_FRONTEND_ROOT to a folder with include/cudnn_frontend.h." >&2
    fi
  fi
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
