#include "tessera/autograd/parallel/sections.h"

#include <algorithm>
#include <numeric>

#include "tessera/tensor/kernels/gemm.h"
#include "tessera/tensor/status.h"

namespace tessera::parallel {
namespace {

int64_t QueryHeads(const Section& section) { return std::max(section.query_heads, section.heads); }

// Unequal parts are multiples of what fast GEMMs need, but for the last.
Range PartOf(int64_t size, int rank, int ranks) {
  const bool aligns = size % ranks != 0 && size >= kernels::kGemmMultiple * ranks;
  const int64_t unit = aligns ? kernels::kGemmMultiple : 1;
  const auto start = [&](int of) {
    return std::min(size, CeilDiv(size, unit) * of / ranks * unit);
  };
  return {start(rank), start(rank + 1) - start(rank)};
}

// `unit` is the size of a head, or of a section without heads.
std::vector<Range> RangesOf(const Section& section, int64_t unit, int rank, int ranks) {
  if (section.heads == 0) return {PartOf(unit, rank, ranks)};
  std::vector<Range> ranges;
  for (const int64_t head : KeyHeadsOf(section.heads, QueryHeads(section), rank, ranks)) {
    if (ranges.empty() || ranges.back().end() != head * unit) ranges.push_back({head * unit, 0});
    ranges.back().count += unit;
  }
  return ranges;
}

absl::StatusOr<int64_t> UnitOf(int64_t size, std::span<const Section> sections, int ranks) {
  const bool has_heads = sections.front().heads > 0;
  int64_t units = 0;
  for (const Section& section : sections) {
    if (section.heads < 0 || (section.heads > 0) != has_heads) {
      return Refusal("either all of its sections must have heads, or none");
    }
    units += has_heads ? section.heads : 1;
    if (!has_heads) continue;
    if (section.query_heads % section.heads != 0) {
      return Refusal(section.query_heads, " query heads cannot share ", section.heads, " heads");
    }
    if (QueryHeads(section) % ranks != 0) {
      return Refusal("it must divide the ", QueryHeads(section), " query heads");
    }
  }
  if (size % units != 0) {
    return Refusal("its size of ", size, " is not that of ", units,
                   has_heads ? " heads" : " equal sections");
  }
  if (!has_heads && size / units < ranks) {
    return Refusal("a size of ", size / units, " leaves some ranks nothing");
  }
  return size / units;
}

}  // namespace

std::vector<int64_t> KeyHeadsOf(int64_t heads, int64_t query_heads, int rank, int ranks) {
  const int64_t group = query_heads / heads;
  const int64_t own = query_heads / ranks;
  std::vector<int64_t> own_heads;
  for (int64_t query = 0; query < own; query += std::gcd(group, own)) {
    own_heads.push_back((rank * own + query) / group);
  }
  return own_heads;
}

absl::StatusOr<internal::ParameterSplit> SplitSections(const Shape& shape, int dimension,
                                                       std::span<const Section> sections, int rank,
                                                       int ranks) {
  const Section whole;
  if (sections.empty()) sections = {&whole, 1};
  TESSERA_ASSIGN_OR_RETURN(const int64_t unit, UnitOf(shape[dimension], sections, ranks));
  internal::ParameterSplit split{.rank = rank};
  if (ranks == 1) return split;
  split.slices.assign(ranks, {.dimension = dimension});
  int64_t start = 0;
  for (const Section& section : sections) {
    for (int each = 0; each < ranks; ++each) {
      for (const Range& range : RangesOf(section, unit, each, ranks)) {
        split.slices[each].ranges.push_back({start + range.first, range.count});
      }
    }
    start += std::max<int64_t>(section.heads, 1) * unit;
    split.overlaps = split.overlaps || section.heads % ranks != 0;
  }
  return split;
}

}  // namespace tessera::parallel
