#include "tessera/tensor/shape.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "tessera/tensor/error.h"

namespace tessera {

Shape::Shape(std::span<const int64_t> extents) : rank_(static_cast<int>(extents.size())) {
  // Leaves room to multiply by an element size and to add paddings without overflow.
  constexpr int64_t kMaxElements = int64_t{1} << 56;
  TESSERA_CHECK(rank_ <= kMaxRank, "a shape has at most ", kMaxRank, " dimensions, not ", rank_);
  std::ranges::copy(extents, extents_.begin());
  for (const int64_t extent : extents) {
    TESSERA_CHECK(extent >= 0, "shape ", ToString(), " has a negative extent");
    TESSERA_CHECK(
        !__builtin_mul_overflow(elements_, extent, &elements_) && elements_ <= kMaxElements,
        "shape ", ToString(), " has too many elements");
  }
}

Shape Shape::With(int dimension, int64_t extent) const {
  std::array<int64_t, kMaxRank> changed = extents_;
  changed[Index(dimension)] = extent;
  return Shape(std::span(changed).first(rank_));
}

Shape Shape::Prepend(int64_t extent) const {
  std::array<int64_t, kMaxRank + 1> longer{extent};
  std::ranges::copy(extents_, longer.begin() + 1);
  return Shape(std::span(longer).first(rank_ + 1));
}

int64_t Shape::rows() const {
  int64_t rows = 1;
  for (int i = 0; i + 1 < rank_; ++i) rows *= extents_[i];
  return rows;
}

std::string Shape::ToString() const {
  return absl::StrCat("[", absl::StrJoin(extents(), ", "), "]");
}

int Shape::Index(int dimension) const {
  TESSERA_CHECK(dimension >= -rank_ && dimension < rank_, "shape ", ToString(),
                " has no dimension ", dimension);
  return dimension < 0 ? dimension + rank_ : dimension;
}

}  // namespace tessera
