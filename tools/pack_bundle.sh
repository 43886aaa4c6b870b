#!/usr/bin/env bash
# Usage: tools/pack_bundle.sh FILE.tar.xz
# Packs the source with this Debian or Ubuntu machine's copies of its dependencies, Open MPI and the
# cuDNN frontend among them. The machine that unpacks it needs the same processor family, and no
# older C and C++ library.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

(($# == 1)) || fail "name the .tar.xz file to write"
packages=("${library_packages[@]}" libgmock-dev libgtest-dev)
install_packages "${packages[@]}" xz-utils
# The other machine has a CUDA toolkit, even if this one does not.
frontend=${CUDNN_FRONTEND_ROOT:-$cudnn_frontend_cache}
[[ -n ${CUDNN_FRONTEND_ROOT:-} ]] || fetch_cudnn_frontend || true
[[ -e $frontend/include/cudnn_frontend.h ]] ||
  fail "the bundle needs the cuDNN frontend, but $frontend has no include/cudnn_frontend.h"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
bundled=$stage/tessera/bundled
mkdir -p "$bundled"/{lib,cudnn-frontend}
find "$frontend/" -mindepth 1 -maxdepth 1 \( -name include -o -iname 'licen[cs]e*' -o -name 'NOTICE*' \) \
  -exec cp -RL -t "$bundled/cudnn-frontend" {} +
git -C "$root" ls-files -z | tar -C "$root" --null -T - -c | tar -C "$stage/tessera" -x

# The packages, those that hold the libraries which their links lead to, and MPI's data and plugins.
# Debian 12 lists zlib under /lib, which is a link to /usr/lib.
libraries=$(dpkg -L "${packages[@]}" | grep '\.so$' | xargs readlink -f | sed 's|^/usr|*|')
pmix=$(dpkg-query -Wf '${db:Status-Status} ${Package}\n' 'libpmix2*' | sed -n 's/^installed //p')
mapfile -t -O ${#packages[@]} packages < <(xargs dpkg -S <<<"$libraries" | cut -d: -f1 | sort -u)
# shellcheck disable=SC2086
dpkg -L "${packages[@]}" openmpi-common $pmix | grep -Ev '/share/(doc|man)/|/fortran/|\.mod$' |
  sed 's|^/lib|/usr&|' | sort -u |
  while read -r path; do [[ -d $path && ! -L $path || ! -e $path ]] || echo "${path#/}"; done |
  tar -C / --no-recursion -T - -c | tar -C "$bundled" -x
# Plugins for fabrics that one machine has no use for would bring in a hundred libraries.
find "$bundled" -name 'mca_*.so' | grep -E 'ofi|ucx|psm|openib|usnic|uct|oshmem|spml|sshmem|romio|opa|munge|zlib' | xargs rm -f
find "$bundled" -lname '/*' | while read -r link; do cp --remove-destination "$(readlink -f "$link")" "$link"; done

# Whatever else those load, except what every machine with a compiler has.
find "$bundled" -type f \( -name '*.so*' -o -name orterun \) -exec ldd {} + 2>/dev/null |
  awk '$2 == "=>" && $3 ~ /^\// { print $3 }' | sort -u |
  grep -Ev '/lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp|gfortran|quadmath)\.so' | while read -r library; do
  [[ -e $bundled/usr${library#/usr} ]] || cp "$library" "$bundled/lib"
done || true
ln -s orterun "$bundled/usr/bin/mpirun"

arch=$(g++ -dumpmachine)
cat >"$bundled/environment.sh" <<EOF
usr=\$root/bundled/usr
export PATH=\$usr/bin:\$PATH CMAKE_PREFIX_PATH=\$usr
export LD_LIBRARY_PATH=\$usr/lib/$arch:\$usr/lib/$arch/pmix2/lib:\$root/bundled/lib:\${LD_LIBRARY_PATH:-}
export OPAL_DESTDIR=\$root/bundled PMIX_DESTDIR=\$root/bundled OMPI_MCA_plm=isolated
export CUDNN_FRONTEND_ROOT=\${CUDNN_FRONTEND_ROOT:-\$root/bundled/cudnn-frontend}
options+=("-DMPI_CXX_HEADER_DIR=\$usr/lib/$arch/openmpi/include" -DMPI_SKIP_COMPILER_WRAPPER=ON
  -DMPI_SKIP_GUESSING=ON -DMPI_CXX_LIB_NAMES=mpi "-DMPI_mpi_LIBRARY=\$usr/lib/$arch/libmpi.so.40"
  "-DMPIEXEC_EXECUTABLE=\$usr/bin/mpirun")
EOF
tar -C "$stage" -c tessera | xz -T0 -2 >"$1"
echo "$1 has $(du -m "$1" | cut -f1) MiB. Unpack it and run tessera/tools/gpu_check.sh."
