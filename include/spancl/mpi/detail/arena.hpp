#pragma once

#include <spancl/core/detail/leak.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <cerrno>
#include <cstddef>
#include <memory>
#include <new>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

[[noreturn]] inline void out_of_memory(std::size_t count, std::size_t size) {
  throw backend_error(concat("cannot allocate ", count, " x ", size, " bytes of host memory"),
                      ENOMEM);
}

/// Memory that is kept between calls, and only grows.
class arena {
 public:
  std::byte* reserve(std::size_t bytes) {
    if (bytes > size_) {
      size_ = 0;
      data_.reset();
      data_.reset(new (std::nothrow) std::byte[bytes]);
      if (!data_) out_of_memory(bytes, 1);
      size_ = bytes;
    }
    return data_.get();
  }

  /// For when MPI may still write there: a collective cannot be cancelled.
  void leak() noexcept {
    detail::leak(std::move(data_));
    size_ = 0;
  }

 private:
  std::unique_ptr<std::byte[]> data_;
  std::size_t size_ = 0;
};

}  // namespace SPANCL_NAMESPACE::detail::host
