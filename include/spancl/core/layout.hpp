#pragma once

#include <spancl/core/detail/counts.hpp>
#include <spancl/core/error.hpp>

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <source_location>
#include <vector>

namespace SPANCL_NAMESPACE {

/// How many elements each rank has, and where its block starts when the blocks are packed in rank
/// order. Immutable; copies share their counts.
class layout {
 public:
  /// A layout of no ranks.
  layout() = default;

  /// One count per rank. Throws `argument_error` if one is negative or the total overflows.
  layout(std::initializer_list<detail::any_count> counts,
         std::source_location where = std::source_location::current()) {
    pack(counts, where);
  }

  /// The same, from a range of any integer type.
  template <detail::integer_range Counts>
  explicit layout(const Counts& counts,
                  std::source_location where = std::source_location::current()) {
    pack(counts, where);
  }

  // There is no move constructor, so a layout that was moved from still has its counts.
  layout(const layout&) = default;
  layout& operator=(const layout&) = default;
  ~layout() = default;

  /// The number of ranks.
  [[nodiscard]] int size() const noexcept { return size_; }

  /// The elements that `rank` has. Throws `argument_error` if there is no such rank.
  [[nodiscard]] std::size_t count(
      int rank, std::source_location where = std::source_location::current()) const {
    const std::size_t start = offset(rank, where);
    return (offsets_.get()[rank + 1] * width_) - start;
  }

  /// The elements before those of `rank`. Throws `argument_error` if there is no such rank.
  [[nodiscard]] std::size_t offset(
      int rank, std::source_location where = std::source_location::current()) const {
    if (rank < 0 || rank >= size_) [[unlikely]] {
      detail::refuse_value("layout", where, "there is no rank ", rank, " among its ", size_);
    }
    return offsets_.get()[rank] * width_;
  }

  /// The elements of all ranks together.
  [[nodiscard]] std::size_t total() const noexcept { return total_; }

  /// This layout with every count multiplied by `width`: rows become elements. Does not allocate.
  [[nodiscard]] layout scaled(detail::any_count width,
                              std::source_location where = std::source_location::current()) const {
    layout result = *this;
    if (width.is_negative || __builtin_mul_overflow(total_, width.bits, &result.total_) ||
        result.total_ > detail::largest_count) [[unlikely]] {
      detail::refuse_value("layout", where, "cannot scale ", total_, " elements by ", width,
                           width.is_negative ? ", which is negative" : ": the total overflows");
    }
    result.width_ *= width.bits;
    result.is_even_ = is_even_ || width.bits == 0;
    return result;
  }

  /// True if both give the same counts.
  friend bool operator==(const layout& left, const layout& right) {
    bool same = left.size_ == right.size_;
    for (int rank = 0; same && rank < left.size_; ++rank) {
      same = left.count(rank) == right.count(rank);
    }
    return same;
  }

 private:
  friend detail::access;

  template <class Counts>
  void pack(const Counts& counts, std::source_location where) {
    auto offsets = std::make_shared<std::vector<std::size_t>>(1);
    for (const detail::any_count count : counts) {
      if (count.is_negative) {
        detail::refuse_value("layout", where, "rank ", size_, " has the negative count ", count);
      }
      if (count.bits > detail::largest_count - total_) {
        detail::refuse_value("layout", where, "the total overflows at rank ", size_,
                             ", which adds ", count, " to ", total_);
      }
      is_even_ = is_even_ && (size_ == 0 || count.bits == (*offsets)[1]);
      total_ += count.bits;
      offsets->push_back(total_);
      ++size_;
    }
    offsets_ = std::shared_ptr<const std::size_t>(offsets, offsets->data());
  }

  std::shared_ptr<const std::size_t> offsets_;  // size_ + 1 of them, before scaling
  std::size_t width_ = 1;
  std::size_t total_ = 0;
  int size_ = 0;
  bool is_even_ = true;
};

}  // namespace SPANCL_NAMESPACE
