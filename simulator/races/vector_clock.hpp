// What is known to have happened before some point.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace sim {

/// A place in a chain: a sequence of work in which each piece is ordered after the last.
struct stamp {
  std::uint64_t chain = 0;
  std::uint64_t tick = 0;
};

/// The latest tick of each chain that is known to have happened. Copies share their storage.
class vector_clock {
 public:
  vector_clock() = default;

  /// `latest` is sorted by chain.
  explicit vector_clock(std::vector<stamp> latest);

  [[nodiscard]] bool covers(stamp time) const;

  /// Learns all that `other` knows.
  void join(const vector_clock& other);

  [[nodiscard]] std::span<const stamp> stamps() const {
    return latest_ ? std::span(*latest_) : std::span<const stamp>();
  }

 private:
  std::shared_ptr<const std::vector<stamp>> latest_;
};

}  // namespace sim
