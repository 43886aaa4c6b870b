#!/usr/bin/env bash
# Usage: tools/fuzz.sh [SECONDS]
# Runs each file reader under libFuzzer, ASan and UBSan for that long (60).
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "$0")/setup.sh"

install_packages "${build_packages[@]}" "${test_packages[@]}" clang-19 libclang-rt-19-dev libomp-19-dev
folder=$build-fuzz
configure "$folder" -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_CXX_FLAGS_RELEASE=-O1 -DTESSERA_CUDA=OFF \
  -DTESSERA_FUZZ=ON -DTESSERA_SANITIZE=address,undefined,fuzzer-no-link
compile "$folder" manifest_fuzzer safetensors_fuzzer tokens_fuzzer

export TMPDIR=$folder/tmp
rm -rf "$TMPDIR"
mkdir -p "$TMPDIR" "$folder"/corpus/{manifest,safetensors,tokens}
cd "$folder/corpus"
printf '%s' '{"format": "tessera-checkpoint", "version": 1, "notes": {"a": "b"},
"files": {"rows": {"bytes": 64, "head_bytes": 0, "head_checksum": "2d06800538d394c2"}},
"tensors": {"x": {"dtype": "fp32", "shape": [2, 4], "pieces": [["rows", 0, 0, 2, "0123456789abcdef"]]}}' \
  >manifest/seed
sed 's/"0123456789abcdef"]/"0123456789abcdef", [[0, 1], [3, 1]]], ["rows", 16, 0, 2, "0123456789abcdef", [[1, 2]]]/
  s/"version": 1/"version": 3/' manifest/seed >manifest/columns
printf '\100\0\0\0\0\0\0\0%-64s%8s' '{"x":{"dtype":"F16","shape":[2,2],"data_offsets":[0,8]}}' '' >safetensors/seed
cp "$root/tests/fixtures/chats.npy" tokens
{ printf '\210\330\64\1\1\0\0\0\40\0\0\0' && head -c 1076 /dev/zero; } >tokens/llmc
{ printf 'MMIDIDX\0\0\1\0\0\0\0\0\0\0\10\1\0\0\0\0\0\0\0\100' && head -c 11 /dev/zero; } >tokens/index
printf 'gpt2|2\n64\n' >tokens/metadata
printf '0,9,a\n9,64,"b"\n' | gzip >tokens/table
for reader in manifest safetensors tokens; do
  "$folder/bin/${reader}_fuzzer" -max_total_time="${1:-60}" -timeout=5 -verbosity=0 -print_final_stats=1 "$reader"
done
