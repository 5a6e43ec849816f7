#pragma once

#include <spancl/core/detail/macros.hpp>

#include <compare>
#include <cstddef>
#include <iterator>
#include <memory>
#include <utility>

namespace SPANCL_NAMESPACE {

class layout;

/// The counts or the offsets of a `layout`, as a random-access range with one for each rank.
///
/// It shares the layout's counts, and its iterators are valid while either of the two lives.
class layout_range {
 public:
  /// A random-access iterator, which gives each number by value.
  class iterator {
   public:
    using iterator_category = std::random_access_iterator_tag;  ///< Its category.
    using value_type = std::size_t;                             ///< A number of elements.
    using difference_type = std::ptrdiff_t;                     ///< A number of ranks.
    using pointer = void;                                       ///< It points to nothing.
    using reference = std::size_t;                              ///< Numbers are computed.

    /// Makes an iterator of no view.
    iterator() = default;

    /// Returns the number here.
    std::size_t operator*() const { return (gives_counts_ ? at_[1] - at_[0] : at_[0]) * width_; }
    /// Returns the number `steps` further on.
    std::size_t operator[](std::ptrdiff_t steps) const { return *(*this + steps); }

    /// Moves on by `steps`.
    iterator& operator+=(std::ptrdiff_t steps) {
      at_ += steps;
      return *this;
    }
    /// Moves back by `steps`.
    iterator& operator-=(std::ptrdiff_t steps) { return *this += -steps; }
    /// Moves on by one.
    iterator& operator++() { return *this += 1; }
    /// Moves back by one.
    iterator& operator--() { return *this -= 1; }
    /// Moves on by one, and returns where it was.
    iterator operator++(int) { return std::exchange(*this, *this + 1); }
    /// Moves back by one, and returns where it was.
    iterator operator--(int) { return std::exchange(*this, *this - 1); }
    /// Returns the iterator `steps` further on.
    friend iterator operator+(iterator from, std::ptrdiff_t steps) { return from += steps; }
    /// Returns the iterator `steps` further on.
    friend iterator operator+(std::ptrdiff_t steps, iterator from) { return from += steps; }
    /// Returns the iterator `steps` back.
    friend iterator operator-(iterator from, std::ptrdiff_t steps) { return from -= steps; }
    /// Returns the distance between two iterators.
    friend std::ptrdiff_t operator-(iterator to, iterator from) { return to.at_ - from.at_; }
    /// Compares the places of two iterators.
    auto operator<=>(const iterator&) const = default;

   private:
    friend layout;

    iterator(const std::size_t* at, std::size_t width, bool gives_counts)
        : at_(at), width_(width), gives_counts_(gives_counts) {}

    const std::size_t* at_ = nullptr;
    std::size_t width_ = 0;
    bool gives_counts_ = false;
  };

  /// Returns an iterator to the number of rank 0.
  [[nodiscard]] iterator begin() const noexcept { return begin_; }
  /// Returns an iterator past the number of the last rank.
  [[nodiscard]] iterator end() const noexcept { return begin_ + size_; }
  /// Returns the number of ranks.
  [[nodiscard]] std::size_t size() const noexcept { return static_cast<std::size_t>(size_); }
  /// Returns the number of `rank`, which must be less than `size()`.
  std::size_t operator[](std::size_t rank) const {
    return begin_[static_cast<std::ptrdiff_t>(rank)];
  }

 private:
  friend layout;

  layout_range(std::shared_ptr<const std::size_t> offsets, iterator first, int size)
      : offsets_(std::move(offsets)), begin_(first), size_(size) {}

  std::shared_ptr<const std::size_t> offsets_;
  iterator begin_;
  int size_;
};

}  // namespace SPANCL_NAMESPACE
