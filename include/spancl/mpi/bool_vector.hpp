#pragma once

#include <spancl/core/buffer.hpp>

#include <cstddef>
#include <memory>

namespace SPANCL_NAMESPACE {
namespace mpi {

/// Owns an array of `bool`, with one byte for each element.
///
/// The allocating `all_gather_v` returns it in place of a `std::vector<bool>`, which packs bits and
/// so cannot be a buffer. It can be moved but not copied.
class bool_vector {
 public:
  /// Makes an empty vector.
  bool_vector() = default;

  /// Makes a vector of `count` elements that are false.
  explicit bool_vector(std::size_t count) : data_(std::make_unique<bool[]>(count)), size_(count) {}

  /// Returns the number of elements.
  [[nodiscard]] std::size_t size() const noexcept { return data_ ? size_ : 0; }
  /// Returns true if there are no elements.
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }

  /// Returns the address of the first element.
  [[nodiscard]] bool* data() noexcept { return data_.get(); }
  /// Returns the address of the first element as a pointer to const.
  [[nodiscard]] const bool* data() const noexcept { return data_.get(); }
  /// Returns an iterator to the first element.
  [[nodiscard]] bool* begin() noexcept { return data(); }
  /// Returns a read-only iterator to the first element.
  [[nodiscard]] const bool* begin() const noexcept { return data(); }
  /// Returns an iterator past the last element.
  [[nodiscard]] bool* end() noexcept { return data() + size(); }
  /// Returns a read-only iterator past the last element.
  [[nodiscard]] const bool* end() const noexcept { return data() + size(); }
  /// Returns the element at `index`, which is not checked.
  bool& operator[](std::size_t index) noexcept { return data_[index]; }
  /// Returns the element at `index` as read-only. The index is not checked.
  const bool& operator[](std::size_t index) const noexcept { return data_[index]; }

 private:
  std::unique_ptr<bool[]> data_;
  std::size_t size_ = 0;
};

}  // namespace mpi

template <>
struct buffer_traits<mpi::bool_vector> {
  static constexpr memory_space space = memory_space::host;
};

}  // namespace SPANCL_NAMESPACE
