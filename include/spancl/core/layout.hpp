#pragma once

#include <spancl/core/detail/count_sums.hpp>
#include <spancl/core/detail/counts.hpp>
#include <spancl/core/detail/part_of.hpp>
#include <spancl/core/error.hpp>
#include <spancl/core/layout_range.hpp>

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <source_location>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE {

/// The number of elements that each rank has, and where its block starts when the blocks are packed
/// in rank order.
///
/// It cannot be changed, and its copies share their counts.
class layout {
 public:
  /// Makes a layout of no ranks.
  layout() = default;

  /// Makes a layout from one count for each rank. Throws `argument_error` if a count is negative,
  /// or the total is more than 2^63 - 1.
  layout(std::initializer_list<any_count> counts,
         std::source_location where = std::source_location::current()) {
    pack(counts, where);
  }

  /// Makes a layout from a range of counts of any integer type, with the same checks.
  template <integer_range Counts>
  explicit layout(const Counts& counts,
                  std::source_location where = std::source_location::current()) {
    pack(counts, where);
  }

  /// Shares the counts of `other`. Moving does the same, so `other` keeps them too.
  layout(const layout& other) = default;
  /// Shares the counts of `other`.
  layout& operator=(const layout& other) = default;
  /// Frees the counts if no copy shares them.
  ~layout() = default;

  /// Shards `total` elements among `ranks` as evenly as blocks that start at a `multiple` allow.
  ///
  /// It deals out units of `multiple` elements, of which the first ranks may take one more, and
  /// cuts the last unit at the total. `even(10, 4)` is 3, 3, 2, 2, and `even(100, 3, 8)` is 40, 32,
  /// 28. Throws `argument_error` if `total` is negative, or `ranks` or `multiple` is less than 1.
  [[nodiscard]] static layout even(any_count total, int ranks, any_count multiple = 1,
                                   std::source_location where = std::source_location::current()) {
    if (total.value() > detail::largest_count || ranks < 1 || multiple.value() == 0 ||
        multiple.value() > detail::largest_count) {
      detail::refuse_value("layout", where, "cannot shard ", total, " elements among ", ranks,
                           " ranks in multiples of ", multiple);
    }
    std::vector<std::size_t> counts(static_cast<std::size_t>(ranks));
    const std::size_t units = (total.value() + multiple.value() - 1) / multiple.value();
    std::size_t left = total.value();
    for (std::size_t rank = 0; rank < counts.size(); ++rank) {
      const std::size_t share = (units / counts.size()) + (rank < units % counts.size() ? 1 : 0);
      counts[rank] = share * multiple.value() < left ? share * multiple.value() : left;
      left -= counts[rank];
    }
    return layout(counts, where);
  }

  /// Returns the shortest equal counts that are multiples of `multiple` and together hold `total`
  /// elements. Its `total()` includes the padding, so allocate that much. A `_v` call with equal
  /// counts is one native collective. It throws as `even` does.
  [[nodiscard]] static layout padded(any_count total, int ranks, any_count multiple = 1,
                                     std::source_location where = std::source_location::current()) {
    const std::size_t longest = even(total, ranks, multiple, where).count(0);
    const std::size_t each = (longest + multiple.value() - 1) / multiple.value() * multiple.value();
    return layout(std::vector(static_cast<std::size_t>(ranks), each), where);
  }

  /// Returns the number of counts, which is the number of ranks in a collective's layout.
  [[nodiscard]] int size() const noexcept { return size_; }

  /// Returns the number of elements that `rank` has. Throws `argument_error` if there is no such
  /// rank.
  [[nodiscard]] std::size_t count(
      int rank, std::source_location where = std::source_location::current()) const {
    const std::size_t start = offset(rank, where);
    return (offsets_.get()[rank + 1] * width_) - start;
  }

  /// Returns the number of elements before the block of `rank`. Throws `argument_error` if there is
  /// no such rank.
  [[nodiscard]] std::size_t offset(
      int rank, std::source_location where = std::source_location::current()) const {
    if (rank < 0 || rank >= size_) [[unlikely]] {
      detail::refuse_value("layout", where, "there is no rank ", rank, " among its ", size_);
    }
    return offsets_.get()[rank] * width_;
  }

  /// Returns the count of each rank, as a range.
  [[nodiscard]] layout_range counts() const noexcept {
    return {offsets_, {offsets_.get(), width_, true}, size_};
  }

  /// Returns the offset of each rank, as a range.
  [[nodiscard]] layout_range offsets() const noexcept {
    return {offsets_, {offsets_.get(), width_, false}, size_};
  }

  /// Returns the number of elements of all ranks together.
  [[nodiscard]] std::size_t total() const noexcept { return total_; }

  /// Returns a view of the block that `rank` has in `whole`, as the in-place calls take it.
  ///
  /// The view is a `std::span`, or an `any_span` if the element type is known only at run time. The
  /// call throws `argument_error` if there is no such rank, or unless `whole` is contiguous and has
  /// `total()` elements.
  template <buffer Buffer>
  [[nodiscard]] auto block(Buffer&& whole, int rank,
                           std::source_location where = std::source_location::current()) const {
    return detail::part_of<Buffer>(whole, total_, offset(rank, where), count(rank, where), where);
  }

  /// Returns this layout with every count multiplied by `width`, so that rows become elements. It
  /// does not allocate. Throws `argument_error` if `width` is negative or the total overflows.
  [[nodiscard]] layout scaled(any_count width,
                              std::source_location where = std::source_location::current()) const {
    layout result = *this;
    result.total_ = detail::scale_total("layout", total_, width, where);
    result.width_ *= width.value();
    result.is_even_ = is_even_ || width.value() == 0;
    return result;
  }

  /// Returns true if both have the same counts.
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
    auto offsets = std::make_shared<std::vector<std::size_t>>();
    if constexpr (requires { counts.size(); })
      offsets->reserve(static_cast<std::size_t>(counts.size()) + 1);
    offsets->push_back(0);
    for (const any_count count : counts) {
      if (const std::string fault = detail::count_fault(size_, count, total_); !fault.empty()) {
        detail::refuse_value("layout", where, fault);
      }
      is_even_ = is_even_ && (size_ == 0 || count.value() == (*offsets)[1]);
      total_ += count.value();
      sums_.add(size_, count.value());
      offsets->push_back(total_);
      ++size_;
    }
    offsets_ = std::shared_ptr<const std::size_t>(offsets, offsets->data());
  }

  std::shared_ptr<const std::size_t> offsets_;  // size_ + 1 of them, before scaling
  detail::count_sums sums_;                     // before scaling
  std::size_t width_ = 1;
  std::size_t total_ = 0;
  int size_ = 0;
  bool is_even_ = true;
};

}  // namespace SPANCL_NAMESPACE
