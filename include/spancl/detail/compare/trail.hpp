#pragma once

// Ranks are never at the same call when they are asked. So a running checksum also keeps its value
// at the last odd multiple of each power of two. Two ranks then have a milestone in common that is
// about as far behind them as they are apart.

#include <spancl/core/detail/mix.hpp>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace SPANCL_NAMESPACE::detail {

/// The checksum of the first `count` terms.
struct milestone {
  std::uint64_t count = 0;
  std::uint64_t checksum = 0;

  static constexpr std::uint64_t factor = 0x2545f491;

  [[nodiscard, SPANCL_DETAIL_INLINE]] constexpr milestone after(std::uint64_t term) const {
    return {count + 1, (checksum * factor) + term};
  }
  [[nodiscard]] constexpr milestone before(std::uint64_t last_term) const {
    constexpr std::uint64_t inverse = inverse_of(factor);
    return {count - 1, (checksum - last_term) * inverse};
  }

  bool operator==(const milestone&) const = default;

  static void fields(auto& self, auto visit) { visit(self.count, self.checksum); }
};

/// The milestones of one checksum, of which the first is its end. Empty before the first term.
using trail = std::vector<milestone>;

inline milestone end_of(const trail& marks) { return marks.empty() ? milestone{} : marks.front(); }

/// One thread adds or assigns; any may copy.
class running_checksum {
 public:
  running_checksum() = default;
  running_checksum(const running_checksum& other) noexcept { *this = other; }
  ~running_checksum() = default;

  // NOLINTNEXTLINE(cert-oop54-cpp,bugprone-unhandled-self-assignment): that changes nothing
  running_checksum& operator=(const running_checksum& other) noexcept {
    std::uint64_t count = 0;
    do {
      count = other.count_;
      for (std::size_t level = 0; level < levels; ++level)
        marks_[level].store(other.marks_[level], std::memory_order_release);
    } while (count != other.count_);
    put({count, count != 0 ? marks_[level_of(count)].load() : 0});
    return *this;
  }

  [[SPANCL_DETAIL_INLINE]] void put(milestone end) noexcept {
    checksum_ = end.checksum;
    marks_[level_of(end.count)].store(end.checksum, std::memory_order_release);
    count_.store(end.count, std::memory_order_release);
  }

  [[SPANCL_DETAIL_INLINE]] void add(std::uint64_t term) noexcept { put(end().after(term)); }

  [[nodiscard]] std::uint64_t count() const noexcept { return count_; }

  /// Only for the thread that adds.
  [[nodiscard, SPANCL_DETAIL_INLINE]] milestone end() const noexcept {
    return {count_.load(std::memory_order_relaxed), checksum_};
  }

  [[nodiscard, gnu::cold, gnu::noinline]] trail milestones() const {
    if (count() == 0) return {};
    const running_checksum now = *this;
    const std::uint64_t count = now.count();
    trail marks{now.end()};
    for (std::size_t level = 0; level < levels; ++level) {
      const std::uint64_t step = std::uint64_t{1} << level;
      const std::uint64_t last = count - (count % step);
      const std::uint64_t mark = last == 0 || level_of(last) == level ? last : last - step;
      // The next term may have been half way through its mark.
      if (mark != 0 && mark != count && level != level_of(count + 1))
        marks.push_back({mark, now.marks_[level]});
    }
    return marks;
  }

 private:
  static constexpr std::size_t levels = 16;

  [[SPANCL_DETAIL_INLINE]] static std::size_t level_of(std::uint64_t count) noexcept {
    return static_cast<unsigned>(std::countr_zero(count | (std::uint64_t{1} << (levels - 1))));
  }

  std::uint64_t checksum_ = 0;
  std::atomic<std::uint64_t> count_{0};
  std::array<std::atomic<std::uint64_t>, levels> marks_{};
};

}  // namespace SPANCL_NAMESPACE::detail
