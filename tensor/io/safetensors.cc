#include "tessera/tensor/io/safetensors.h"

#include <algorithm>
#include <bit>

#include "tessera/tensor/dtype.h"
#include "tessera/tensor/io/float16.h"
#include "tessera/tensor/io/json.h"

namespace tessera {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

int64_t FloatingBytes(const std::string& dtype) {
  if (dtype == "F16" || dtype == "BF16") return 2;
  if (dtype == "F32") return 4;
  return dtype == "F64" ? 8 : 0;
}

template <typename Stored>
absl::Status ReadAs(const StoredTensor& tensor, int64_t first, std::span<float> values) {
  std::vector<Stored> stored(values.size());
  TESSERA_RETURN_IF_ERROR(tensor.file->Read(tensor.offset + first * sizeof(Stored),
                                            stored.size() * sizeof(Stored), stored.data()));
  std::ranges::transform(stored, values.begin(), [](Stored x) { return static_cast<float>(x); });
  return absl::OkStatus();
}

bool IsListOfCounts(const nlohmann::json& value) {
  return value.is_array() && std::ranges::all_of(value, [](const nlohmann::json& count) {
           return count.is_number_unsigned() && count.get<uint64_t>() <= INT64_MAX;
         });
}

absl::StatusOr<StoredTensor> ParseEntry(const std::string& name, nlohmann::json& entry,
                                        const std::shared_ptr<File>& file, int64_t data_offset) {
  if (!entry.is_object() || !entry["dtype"].is_string() || !IsListOfCounts(entry["shape"]) ||
      !IsListOfCounts(entry["data_offsets"]) || entry["data_offsets"].size() != 2) {
    return Refusal(file->name(), " is damaged: its header has a malformed entry for ", name);
  }
  const int64_t begin = entry["data_offsets"][0];
  const int64_t end = entry["data_offsets"][1];
  if (begin > end || end > file->size() - data_offset) {
    return Refusal(file->name(), " is cut short or damaged: ", name, " lies beyond its end");
  }
  StoredTensor tensor{.file = file,
                      .offset = data_offset + begin,
                      .dtype = entry["dtype"],
                      .extents = entry["shape"].get<std::vector<int64_t>>()};
  int64_t bytes = FloatingBytes(tensor.dtype);
  bool overflows = false;
  for (const int64_t extent : tensor.extents)
    overflows |= __builtin_mul_overflow(bytes, extent, &bytes);
  if (tensor.is_floating() && (overflows || bytes != end - begin)) {
    return Refusal(file->name(), " is damaged: the size of ", name, " does not fit its shape");
  }
  return tensor;
}

}  // namespace

bool StoredTensor::is_floating() const { return FloatingBytes(dtype) > 0; }

absl::Status StoredTensor::Read(int64_t first, std::span<float> values) const {
  if (dtype == "F16") return ReadAs<Float16>(*this, first, values);
  if (dtype == "BF16") return ReadAs<BFloat16>(*this, first, values);
  if (dtype == "F64") return ReadAs<double>(*this, first, values);
  return file->Read(offset + first * sizeof(float), values.size_bytes(), values.data());
}

const char* StoredName(DType dtype) {
  static const std::map<DType, const char*> kNames = {
      {kFloat32, "F32"}, {kBFloat16, "BF16"}, {kInt32, "I32"}, {kInt64, "I64"}, {kUInt8, "U8"}};
  return kNames.at(dtype);
}

std::string SafetensorsHeader(std::span<const TensorHeading> tensors) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    const int64_t begin = std::exchange(end, end + bytes);
    header[name] = {{"dtype", dtype},
                    {"shape", std::vector(shape.extents().begin(), shape.extents().end())},
                    {"data_offsets", {begin, end}}};
  }
  std::string text = DumpJson(header);
  const int64_t length = RoundUp(std::ssize(text), 8);
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

absl::StatusOr<std::map<std::string, StoredTensor>> OpenSafetensors(
    const std::filesystem::path& path) {
  constexpr int64_t kLengthBytes = 8;
  constexpr int64_t kLongestHeader = 100'000'000;
  TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path));
  if (file->size() == 0) return Refusal(file->name(), " is empty");
  int64_t length = 0;
  TESSERA_RETURN_IF_ERROR(file->Read(0, kLengthBytes, &length));
  if (length < 0 || length > kLongestHeader || length > file->size() - kLengthBytes) {
    const bool is_pointer = std::string_view(reinterpret_cast<char*>(&length), 8) == "version ";
    return Refusal(file->name(), is_pointer ? " is only a Git LFS pointer; run git lfs pull"
                                            : " is cut short, or is not a safetensors file");
  }
  std::string text(length, '\0');
  TESSERA_RETURN_IF_ERROR(file->Read(kLengthBytes, length, text.data()));
  TESSERA_ASSIGN_OR_RETURN(auto header, ParseJsonObject(text, "the header of " + file->name()));

  std::map<std::string, StoredTensor> tensors;
  for (const auto& item : header.items()) {
    if (item.key() == "__metadata__") continue;
    TESSERA_ASSIGN_OR_RETURN(tensors[item.key()],
                             ParseEntry(item.key(), item.value(), file, kLengthBytes + length));
  }
  return tensors;
}

}  // namespace tessera
