#pragma once

// What the tests of fused calls and of those in rank order share.

#include "fixture.hpp"

#include <catch2/catch_get_random_seed.hpp>

#include <random>

#ifdef __CUDACC__
#define ON_BOTH __host__ __device__
#else
#define ON_BOTH
#endif

namespace fixture {

/// Gives the world tiny limits for a scope, so that small buffers take every path.
class tiny_limits {
 public:
  tiny_limits() { limits_ = {.largest_copied = 600, .wave = 1024, .largest_gathered = 256}; }
  tiny_limits(const tiny_limits&) = delete;
  ~tiny_limits() { limits_ = usual_; }

 private:
  spancl::detail::packing_limits& limits_ =
      spancl::detail::backend_of(world(), {}, {}).state().packing;
  spancl::detail::packing_limits usual_ = limits_;
};

/// Runs `trial` with the same chance on all ranks, under both kinds of limit.
template <class Trial>
void for_seeded_trials(int count, const Trial& trial) {
  std::mt19937 random(Catch::getSeed());
  for (int turn = 0; turn < count; ++turn) {
    trial(random);
    const tiny_limits tiny;
    trial(random);
  }
}

inline int below(std::mt19937& random, int limit) {
  return static_cast<int>(random() % static_cast<unsigned>(limit));
}

/// Parts of one allocation, with gaps that differ between ranks and must stay as they are.
template <class T>
class scattered {
 public:
  explicit scattered(const std::vector<std::vector<T>>& parts, T gap = T(77)) : gap_(gap) {
    for (const auto& part : parts) sizes_.push_back(part.size());
    memory_ = upload(with_gaps(parts));
    std::size_t at = 0;
    for (std::size_t index = 0; index < sizes_.size(); ++index) {
      spans.emplace_back(memory_.data() + (at += gap_before(index)), sizes_[index]);
      at += sizes_[index];
    }
  }

  [[nodiscard]] bool holds(const std::vector<std::vector<T>>& parts) const {
    return download(memory_) == with_gaps(parts);
  }

  std::vector<std::span<T>> spans;

 private:
  static std::size_t gap_before(std::size_t index) {
    return ((7 * index) + static_cast<std::size_t>(world().rank())) % 5;
  }

  [[nodiscard]] std::vector<T> with_gaps(const std::vector<std::vector<T>>& parts) const {
    std::vector<T> all;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      all.insert(all.end(), gap_before(index), gap_);
      all.insert(all.end(), parts[index].begin(), parts[index].end());
    }
    all.push_back(gap_);
    return all;
  }

  T gap_;
  std::vector<std::size_t> sizes_;
  buffer<T> memory_;
};

}  // namespace fixture
