#pragma once

#include <spancl/core/buffer_traits.hpp>
#include <spancl/core/detail/counts.hpp>
#include <spancl/core/dtype.hpp>

#include <cstddef>
#include <source_location>
#include <span>

namespace SPANCL_NAMESPACE {

/// A view of contiguous elements whose type is known only at run time.
///
/// Every collective takes it on both backends, also beside a typed buffer, and is compiled once for
/// all types. What would not compile for a `std::span` of that type is an `argument_error`, and so
/// is an address that is not aligned for the type.
class any_span {
 public:
  /// Makes an empty view. It matches any type, so it can stand for a buffer that only the root
  /// uses.
  any_span() = default;

  /// Makes a view of `count` elements of `type` at `data`. Throws `argument_error` if `type` is not
  /// a `dtype`, the count is negative or too large, or there are elements and `data` is null.
  any_span(void* data, any_count count, dtype type, memory_space space = memory_space::unknown,
           std::source_location where = std::source_location::current())
      : data_(data), size_(count.value()), type_(type), space_(space) {
    if (!detail::is_valid(type)) {
      detail::refuse_value("any_span", where, static_cast<int>(type), " is no dtype");
    }
    if (size_ > detail::largest_count / size_of(type) || (data == nullptr && size_ != 0)) {
      detail::refuse_value("any_span", where, "cannot have ", count,
                           data == nullptr ? " elements at a null address" : " elements");
    }
  }

  /// Makes a read-only view, which can be an input but never an output.
  any_span(const void* data, any_count count, dtype type,
           memory_space space = memory_space::unknown,
           std::source_location where = std::source_location::current())
      : any_span(const_cast<void*>(data), count, type, space, where) {
    is_read_only_ = true;
  }

  /// Makes an empty view of `type`. `count` must be 0.
  any_span(std::nullptr_t /*data*/, any_count count, dtype type,
           memory_space space = memory_space::unknown,
           std::source_location where = std::source_location::current())
      : any_span(static_cast<void*>(nullptr), count, type, space, where) {}

  /// Makes a view of the elements of `typed`, which is read-only if they are const.
  template <class T, std::size_t Extent>
  explicit any_span(std::span<T, Extent> typed)
      : any_span(typed.data(), typed.size(), dtype_of<T>()) {}

  /// Returns the address of the first element.
  [[nodiscard]] const void* data() const noexcept { return data_; }
  /// Returns the same address for writing. Throws `argument_error` if the view is read-only.
  [[nodiscard]] void* mutable_data(
      std::source_location where = std::source_location::current()) const {
    if (is_read_only_) detail::refuse_value("any_span", where, "it is read-only");
    return data_;
  }
  /// Returns the number of elements.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// Returns the number of bytes.
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_ * size_of(type_); }
  /// Returns true if there are no elements.
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  /// Returns the type of the elements.
  [[nodiscard]] dtype type() const noexcept { return type_; }
  /// Returns the memory space that the constructor was given.
  [[nodiscard]] memory_space space() const noexcept { return space_; }
  /// Returns true if the view was made from a pointer to const.
  [[nodiscard]] bool is_read_only() const noexcept { return is_read_only_; }

  /// Returns a view of `count` elements that starts at `offset`. Throws `argument_error` if that
  /// would reach past the end.
  [[nodiscard]] any_span subspan(
      std::size_t offset, std::size_t count,
      std::source_location where = std::source_location::current()) const {
    detail::require_within("any_span", offset, count, size_, where);
    any_span part = *this;
    part.data_ = static_cast<std::byte*>(data_) + (offset * size_of(type_));
    part.size_ = count;
    return part;
  }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
  dtype type_ = dtype::byte;
  memory_space space_ = memory_space::unknown;
  bool is_read_only_ = false;
};

template <>
struct buffer_traits<any_span> {
  static void* data(const any_span& view) { return const_cast<void*>(view.data()); }
  static dtype type(const any_span& view) { return view.type(); }
  static memory_space space(const any_span& view) { return view.space(); }
  static bool is_read_only(const any_span& view) { return view.is_read_only(); }
};

}  // namespace SPANCL_NAMESPACE
