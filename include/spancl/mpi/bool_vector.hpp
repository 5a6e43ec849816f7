#pragma once

#include <spancl/core/buffer.hpp>

#include <cstddef>
#include <memory>

namespace SPANCL_NAMESPACE {
namespace mpi {

/// Owns `bool`s, one to a byte. The allocating `all_gather_v` returns it in place of a
/// `std::vector<bool>`, which packs bits and so is no buffer. Move-only.
class bool_vector {
 public:
  /// No elements.
  bool_vector() = default;

  /// `count` times false.
  explicit bool_vector(std::size_t count) : data_(std::make_unique<bool[]>(count)), size_(count) {}

  /// The number of elements.
  [[nodiscard]] std::size_t size() const noexcept { return data_ ? size_ : 0; }
  /// True if there are none.
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }

  /// The first element.
  [[nodiscard]] bool* data() noexcept { return data_.get(); }
  [[nodiscard]] const bool* data() const noexcept { return data_.get(); }
  /// The first element.
  [[nodiscard]] bool* begin() noexcept { return data(); }
  [[nodiscard]] const bool* begin() const noexcept { return data(); }
  /// One past the last element.
  [[nodiscard]] bool* end() noexcept { return data() + size(); }
  [[nodiscard]] const bool* end() const noexcept { return data() + size(); }
  /// An element, unchecked.
  bool& operator[](std::size_t index) noexcept { return data_[index]; }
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
