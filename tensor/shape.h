#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <span>
#include <string>

namespace tessera {

// The extents of a row-major tensor. A scalar has none.
class Shape {
 public:
  static constexpr int kMaxRank = 6;

  Shape() = default;
  Shape(std::initializer_list<int64_t> extents)
      : Shape(std::span(extents.begin(), extents.end())) {}
  explicit Shape(std::span<const int64_t> extents);

  int rank() const { return rank_; }
  int64_t elements() const { return elements_; }
  std::span<const int64_t> extents() const { return {extents_.data(), static_cast<size_t>(rank_)}; }

  // A negative `dimension` counts from the end.
  int64_t operator[](int dimension) const { return extents_[Index(dimension)]; }
  Shape With(int dimension, int64_t extent) const;
  Shape Prepend(int64_t extent) const;

  // The tensor seen as a matrix whose rows run along the last dimension.
  int64_t columns() const { return rank_ == 0 ? 1 : extents_[rank_ - 1]; }
  int64_t rows() const;

  std::string ToString() const;
  bool operator==(const Shape&) const = default;

  // A template, so that a program's own operator is preferred to it rather than ambiguous.
  template <typename Traits>
  friend std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out,
                                                      const Shape& shape) {
    return out << shape.ToString();
  }
  // For `absl::StrCat`, from Abseil 20230125 on.
  template <typename Text>
  friend void AbslStringify(Text& text, const Shape& shape) {
    text.Append(shape.ToString());
  }

 private:
  int Index(int dimension) const;

  std::array<int64_t, kMaxRank> extents_{};
  int64_t elements_ = 1;
  int rank_ = 0;
};

}  // namespace tessera
