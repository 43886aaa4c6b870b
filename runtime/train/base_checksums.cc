#include "tessera/runtime/train/base_checksums.h"

#include <bit>
#include <cstring>

#include "absl/strings/str_format.h"
#include "tessera/tensor/io/checksum.h"
#include "tessera/tensor/kernels/random.h"
#include "tessera/tensor/status.h"

namespace tessera {
namespace {

uint64_t SumOfHashes(int64_t first, std::span<const float> values) {
  uint64_t sum = 0;
  for (const float value : values) sum += kernels::Mix(std::bit_cast<uint32_t>(value), first++);
  return sum;
}

std::string BaseEntry(const Parameter& parameter, uint64_t sum) {
  const Init& init = parameter.init();
  return absl::StrCat(init.reader() ? absl::StrFormat("%016x", sum) : Checksum(init.source()), " ",
                      init.source());
}

std::string ChecksumIn(const std::string& entry) { return entry.substr(0, entry.find(' ')); }

std::string SourceIn(const std::string& entry) {
  const std::string source = entry.substr(entry.find(' ') + 1);
  return source.empty() ? "the program's init rule" : source;
}

}  // namespace

BaseChecksums::BaseChecksums(const Module& model) {
  for (const Parameter& parameter : model.Parameters()) {
    if (!parameter.frozen() || parameter.is_buffer()) continue;
    const auto sum = std::make_shared<uint64_t>(0);
    entries_[parameter.name()] = {parameter, sum};
    if (!parameter.init().reader()) continue;
    const auto summing = [sum, read = parameter.init().reader()](int64_t first,
                                                                 std::span<float> values) {
      absl::Status status = read(first, values);
      *sum += SumOfHashes(first, values);
      return status;
    };
    parameter.set_init(Init::From(summing, parameter.init().source()));
  }
}

BaseRecord BaseChecksums::Record() const {
  BaseRecord record;
  for (const auto& [name, entry] : entries_) record[name] = BaseEntry(entry.parameter, *entry.sum);
  return record;
}

BaseRecord BaseChecksums::Record(World& world, Sharding& sharding) const {
  std::string own;
  for (const auto& [name, entry] : entries_) {
    // Ranks with different columns of the same rows have each read those rows whole.
    const LocalRows local = sharding.Master(entry.parameter);
    const bool is_first =
        local.slice.dimension == 0 || internal::SplitOf(entry.parameter).rank == 0;
    const uint64_t sum = local.primary && is_first ? *entry.sum : 0;
    own.append(reinterpret_cast<const char*>(&sum), sizeof sum);
  }
  const std::vector<std::string> ranks = world.Gather("the checksums of the base model", own);
  BaseRecord record;
  if (world.rank() != 0) return record;
  for (const auto& [name, entry] : entries_) {
    uint64_t total = 0;
    for (const std::string& sums : ranks) {
      uint64_t sum = 0;
      std::memcpy(&sum, &sums[record.size() * sizeof sum], sizeof sum);
      total += sum;
    }
    record[name] = BaseEntry(entry.parameter, total);
  }
  return record;
}

absl::Status CheckSameBase(const BaseRecord& saved, const BaseRecord& now) {
  for (const auto& [name, entry] : now) {
    if (!saved.contains(name)) return Refusal("the run's base model did not have ", name);
  }
  for (const auto& [name, was] : saved) {
    const auto is = now.find(name);
    if (is == now.end()) return Refusal("the run's base model also had ", name);
    if (ChecksumIn(was) == ChecksumIn(is->second)) continue;
    const std::string source = SourceIn(is->second);
    return Refusal("the base model has changed since the run was saved: ", name, " from ", source,
                   " is not what the adapters were trained on",
                   source == SourceIn(was) ? "" : ", which came from " + SourceIn(was));
  }
  return absl::OkStatus();
}

}  // namespace tessera
