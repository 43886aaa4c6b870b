#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>

namespace tessera::emulator {

// Owns the pages of one allocation: [guard] [the program's view] [guard] [the backing] [guard]. The
// bytes are as close to the following guard as an alignment of 256 allows.
class Mapping {
 public:
  explicit Mapping(size_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  size_t bytes() const { return bytes_; }
  std::byte* address() const { return view() + padding_; }
  std::byte* backing() const { return address() + view_bytes_ + guard_bytes_; }

  // The whole range, guards included.
  const std::byte* begin() const { return begin_; }
  const std::byte* end() const { return begin_ + 2 * view_bytes_ + 3 * guard_bytes_; }
  bool InView(const std::byte* at) const { return at >= view() && at < view() + view_bytes_; }

  // Whether each can be read and written. At first only the backing can.
  void SetViewOpen(bool open) const;
  void SetBackingOpen(bool open) const;

 private:
  std::byte* view() const { return begin_ + guard_bytes_; }

  size_t bytes_;
  size_t guard_bytes_;
  size_t view_bytes_;
  size_t padding_;
  std::byte* begin_ = nullptr;
};

// Mappings that were freed, closed and kept for reuse: new pages cost far more than poisoning old
// ones, and a suite makes and destroys hundreds of allocators. Any thread may call it.
class SpareMappings {
 public:
  std::unique_ptr<Mapping> TakeOrMake(size_t bytes);
  void Keep(std::unique_ptr<Mapping> mapping);

 private:
  std::mutex mutex_;
  std::deque<std::unique_ptr<Mapping>> spares_;  // The oldest first.
  size_t bytes_ = 0;
};

}  // namespace tessera::emulator
