#include "tessera/runtime/train/tensorboard.h"

#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <optional>
#include <set>

#include "absl/strings/str_format.h"
#include "nlohmann/json.hpp"
#include "tessera/tensor/arithmetic.h"
#include "tessera/tensor/io/disk.h"

namespace tessera {
namespace {

constexpr const char* kEventsPrefix = "events.out.tfevents.";
constexpr const char* kEventsSuffix = ".tessera";

// The keys of protobuf fields: the field's number times 8, plus its wire type.
enum EventKey : char {
  kWallTimeKey = 0x09,
  kStepKey = 0x10,
  kFileVersionKey = 0x1a,
  kSummaryKey = 0x2a,
  kSessionLogKey = 0x3a,
  kSummaryValueKey = 0x0a,
  kTagKey = 0x0a,
  kSimpleValueKey = 0x15,
};
constexpr const char* kSessionStarts = "\x08\x01";

template <typename T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string Keyed(EventKey key, const std::string& bytes) { return static_cast<char>(key) + bytes; }
std::string Nested(EventKey key, const std::string& bytes) {
  return Keyed(key, Varint(bytes.size()) + bytes);
}

// CRC-32C, masked as TFRecord files have it.
std::string MaskedCrc(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t i = 0; i < table.size(); ++i) {
      table[i] = i;
      for (int bit = 0; bit < 8; ++bit) table[i] = (table[i] >> 1) ^ (table[i] & 1) * 0x82f63b78U;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) crc = kTable[(crc ^ byte) & 0xff] ^ (crc >> 8);
  return BytesOf(std::rotr(~crc, 15) + 0xa282ead8U);
}

double WallTime() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// A record is its length, that length's CRC, an Event message, and the message's CRC.
constexpr int64_t kRecordHeadBytes = 12;
constexpr int64_t kCrcBytes = 4;

std::string EventRecord(int64_t step, const std::string& contents) {
  const std::string event =
      Keyed(kWallTimeKey, BytesOf(WallTime())) + Keyed(kStepKey, Varint(step)) + contents;
  const std::string length = BytesOf<uint64_t>(event.size());
  return length + MaskedCrc(length) + event + MaskedCrc(event);
}

struct StoredEvent {
  int64_t step = 0;
  bool has_points = false;
  int64_t end = 0;
};

// Reads what `EventRecord` wrote at `offset`; nothing if it is cut short or damaged.
std::optional<StoredEvent> ReadEvent(const File& file, int64_t offset) {
  constexpr size_t kStepAt = 10;
  uint64_t length = 0;
  if (!file.Read(offset, sizeof length, &length).ok() || length > 16 * kMiB) return std::nullopt;
  std::string event(length + kCrcBytes, '\0');
  if (!file.Read(offset + kRecordHeadBytes, std::ssize(event), event.data()).ok() ||
      !event.ends_with(MaskedCrc({event.data(), length}))) {
    return std::nullopt;
  }
  StoredEvent stored{.end = offset + kRecordHeadBytes + std::ssize(event)};
  for (size_t at = kStepAt, shift = 0; at + 1 < length && shift < 63; ++at, shift += 7) {
    stored.step |= int64_t{event[at] & 0x7f} << shift;
    if ((event[at] & 0x80) != 0) continue;
    stored.has_points = event[at + 1] == kSummaryKey;
    return stored;
  }
  return std::nullopt;
}

std::set<std::filesystem::path> EventFilesIn(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> paths;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(folder, missing)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kEventsPrefix) && name.ends_with(kEventsSuffix))
      paths.insert(entry.path());
  }
  return paths;
}

}  // namespace

absl::StatusOr<int64_t> EventFile::DropFrom(const std::filesystem::path& folder, int64_t step) {
  int64_t next = 0;
  for (const std::filesystem::path& path : EventFilesIn(folder)) {
    TESSERA_ASSIGN_OR_RETURN(const auto file, File::OpenForReading(path));
    int64_t kept = 0;
    for (auto event = ReadEvent(*file, 0); event && event->step < step && event->step >= next;
         event = ReadEvent(*file, event->end)) {
      if (!event->has_points) continue;
      kept = event->end;
      next = event->step + 1;
    }
    if (kept > 0 && kept == file->size()) continue;
    step = next;  // A gap would never be filled, so the later files go too.
    TESSERA_ASSIGN_OR_RETURN(const auto writable, File::OpenForAppending(path));
    TESSERA_RETURN_IF_ERROR(kept > 0 ? writable->Truncate(kept) : Disk::Real().Remove(path));
  }
  return next;
}

absl::StatusOr<EventFile> EventFile::Create(const std::filesystem::path& folder, int64_t step) {
  // TensorBoard reads the files in the order of their names.
  const auto name_at = [&](int64_t microseconds) {
    return folder / absl::StrFormat("%s%010d.%06d%s", kEventsPrefix, microseconds / 1'000'000,
                                    microseconds % 1'000'000, kEventsSuffix);
  };
  std::filesystem::path path = name_at(std::llround(WallTime() * 1e6));
  // Another host's clock may have been ahead.
  if (const auto earlier = EventFilesIn(folder); !earlier.empty() && *earlier.rbegin() >= path) {
    path = earlier.rbegin()->string() + kEventsSuffix;
  }
  EventFile events;
  TESSERA_ASSIGN_OR_RETURN(events.file_, File::Create(path));
  TESSERA_RETURN_IF_ERROR(
      events.file_->Append(EventRecord(step, Nested(kFileVersionKey, "brain.Event:2")) +
                           EventRecord(step, Nested(kSessionLogKey, kSessionStarts))));
  return events;
}

absl::Status EventFile::Write(int64_t step, const nlohmann::json& fields) {
  std::string values;
  for (const auto& item : fields.items()) {
    if (item.key() == "step") continue;
    const nlohmann::json& field = item.value();
    const float value = field.is_number() || field.is_boolean() ? field.get<float>() : NAN;
    values += Nested(kSummaryValueKey,
                     Nested(kTagKey, item.key()) + Keyed(kSimpleValueKey, BytesOf(value)));
  }
  return file_->Append(EventRecord(step, Nested(kSummaryKey, values)));
}

}  // namespace tessera
