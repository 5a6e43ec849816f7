#pragma once

#include <spancl/mpi/detail/copying.hpp>

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// Buffers that are read or written one after another, in chunks of any length.
template <class Byte>
class byte_queue {
 public:
  void push(Byte* data, std::size_t bytes) {
    if (size_ == 0) {
      parts_.clear();
      first_ = 0;
    }
    parts_.emplace_back(data, bytes);
    size_ += bytes;
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  /// Calls `use(data, offset, bytes)` for each part of the next `most` bytes, and drops them.
  template <class Use>
  void take(std::size_t most, Use use) {
    const std::size_t total = std::min(most, size_);
    for (std::size_t at = 0; at < total;) {
      std::span<Byte>& part = parts_[first_];
      const std::size_t bytes = std::min(part.size(), total - at);
      use(part.data(), at, bytes);
      at += bytes;
      part = part.subspan(bytes);
      if (part.empty()) ++first_;
    }
    size_ -= total;
  }

  void copy_to(std::byte* to, std::size_t most) {
    take(most,
         [&](Byte* data, std::size_t at, std::size_t bytes) { copy_bytes(data, to + at, bytes); });
  }

  void fill_from(const std::byte* from, std::size_t most) {
    take(most, [&](Byte* data, std::size_t at, std::size_t bytes) {
      copy_bytes(from + at, data, bytes);
    });
  }

 private:
  std::vector<std::span<Byte>> parts_;
  std::size_t first_ = 0;
  std::size_t size_ = 0;
};

/// What a collective that is made of transfers has yet to exchange with one rank.
struct pair_queues {
  byte_queue<const std::byte> sent;
  byte_queue<std::byte> received;

  void push(const std::byte* data, std::size_t bytes) { sent.push(data, bytes); }
  void push(std::byte* data, std::size_t bytes) { received.push(data, bytes); }

  void deliver_to_itself() {
    sent.take(sent.size(), [&](const std::byte* data, std::size_t /*at*/, std::size_t bytes) {
      received.fill_from(data, bytes);
    });
  }
};

}  // namespace SPANCL_NAMESPACE::detail::host
