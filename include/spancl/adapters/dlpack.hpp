#pragma once

// Lets the collectives take a `DLTensor`, a `DLManagedTensor`, and from DLPack 1.0 a
// `DLManagedTensorVersioned`. This header needs DLPack 0.6 or later.

#include <spancl/core/buffer.hpp>

// PyTorch and TVM carry copies of this header; one that is already included serves as well.
#ifndef DLPACK_DLPACK_H_
#include <dlpack/dlpack.h>
#endif

#include <cstddef>
#include <cstdint>
#include <span>

namespace SPANCL_NAMESPACE {

/// Makes a `DLTensor` a buffer, if it is compact, row-major and in host or CUDA memory.
///
/// A CUDA tensor must be on the communicator's device, and both backends take pinned and managed
/// memory. The lanes of a vector type count as elements. Types narrower than a byte are refused,
/// and 8-bit floats other than `e4m3fn` and `e5m2` are moved as bytes. The library does not order
/// the producer's stream with its own.
template <>
struct buffer_traits<DLTensor> {
  static constexpr bool is_owner = false;

  static const char* unsupported(const DLTensor& tensor) {
    const DLDeviceType where = tensor.device.device_type;
    if (where != kDLCPU && where != kDLCUDA && where != kDLCUDAHost && where != kDLCUDAManaged) {
      return "this DLTensor is in neither host nor CUDA memory";
    }
    if (type(tensor) == detail::no_dtype || tensor.dtype.lanes == 0) {
      return "this DLTensor's element type is not supported";
    }
    if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) {
      return "this DLTensor has no shape";
    }
    std::int64_t bytes = std::int64_t{tensor.dtype.lanes} * tensor.dtype.bits / 8;
    for (int axis = 0; axis < tensor.ndim; ++axis) {
      if (tensor.shape[axis] < 0 || __builtin_mul_overflow(bytes, tensor.shape[axis], &bytes)) {
        return "this DLTensor has an extent that is negative or too large";
      }
    }
    return tensor.data == nullptr && bytes != 0 ? "this DLTensor's data is null" : nullptr;
  }

  static void* data(const DLTensor& tensor) {
    if (tensor.data == nullptr) return nullptr;
    return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  }

  static std::size_t size(const DLTensor& tensor) {
    std::size_t count = tensor.dtype.lanes;
    for (int axis = 0; axis < tensor.ndim; ++axis) {
      count *= static_cast<std::size_t>(tensor.shape[axis]);
    }
    return count;
  }

  static dtype type(const DLTensor& tensor) {
    const auto by_width = [&](dtype of_8, dtype of_16, dtype of_32, dtype of_64, dtype of_128) {
      switch (tensor.dtype.bits) {
        case 8: return of_8;
        case 16: return of_16;
        case 32: return of_32;
        case 64: return of_64;
        case 128: return of_128;
        default: return detail::no_dtype;
      }
    };
    using enum dtype;
    constexpr dtype none = detail::no_dtype;
    const int code = tensor.dtype.code;
    if (code == kDLInt) return by_width(int8, int16, int32, int64, none);
    if (code == kDLUInt) return by_width(uint8, uint16, uint32, uint64, none);
    if (code == kDLFloat) return by_width(none, float16, float32, float64, none);
    if (code == kDLBfloat) return by_width(none, bfloat16, none, none, none);
    if (code == kDLComplex) return by_width(none, none, complex32, complex64, complex128);
    if (tensor.dtype.bits != 8 || code < bool_code || code > last_float8_code) return none;
    if (code == bool_code) return boolean;
    if (code == float8_e4m3fn_code) return float8_e4m3;
    return code == float8_e5m2_code ? float8_e5m2 : byte;  // NCCL reduces no other 8-bit float
  }

  /// Both backends can reach pinned and managed memory.
  static memory_space space(const DLTensor& tensor) {
    if (tensor.device.device_type == kDLCPU) return memory_space::host;
    return tensor.device.device_type == kDLCUDA ? memory_space::device : memory_space::unknown;
  }

  static int device(const DLTensor& tensor) { return tensor.device.device_id; }

  static std::span<const std::int64_t> shape(const DLTensor& tensor) {
    return {tensor.shape, static_cast<std::size_t>(tensor.ndim)};
  }

  static element_order order(const DLTensor& tensor) {
    return detail::order_of_rank(static_cast<std::size_t>(tensor.ndim));
  }

  static bool is_contiguous(const DLTensor& tensor) {
    return tensor.strides == nullptr ||
           detail::has_dense_strides(
               static_cast<std::size_t>(tensor.ndim), element_order::row_major,
               [&](std::size_t axis) { return tensor.shape[axis]; },
               [&](std::size_t axis) { return tensor.strides[axis]; });
  }

 private:
  // A producer may use codes that are newer than the header here.
  static constexpr int bool_code = 6;
  static constexpr int float8_e4m3fn_code = 10;
  static constexpr int float8_e5m2_code = 12;
  static constexpr int last_float8_code = 14;
};

namespace detail {

/// The traits of the `dl_tensor` in a managed tensor, which frees nothing when it goes.
template <class Managed>
struct managed_dlpack_traits {
  using inner = buffer_traits<DLTensor>;

  static constexpr bool is_owner = false;
  static const char* unsupported(const Managed& of) { return inner::unsupported(of.dl_tensor); }
  static void* data(const Managed& of) { return inner::data(of.dl_tensor); }
  static std::size_t size(const Managed& of) { return inner::size(of.dl_tensor); }
  static dtype type(const Managed& of) { return inner::type(of.dl_tensor); }
  static memory_space space(const Managed& of) { return inner::space(of.dl_tensor); }
  static int device(const Managed& of) { return inner::device(of.dl_tensor); }
  static auto shape(const Managed& of) { return inner::shape(of.dl_tensor); }
  static element_order order(const Managed& of) { return inner::order(of.dl_tensor); }
  static bool is_contiguous(const Managed& of) { return inner::is_contiguous(of.dl_tensor); }
};

}  // namespace detail

/// Makes a `DLManagedTensor` a buffer, as its `dl_tensor` is. The library never calls the deleter.
template <>
struct buffer_traits<DLManagedTensor> : detail::managed_dlpack_traits<DLManagedTensor> {};

#ifdef DLPACK_FLAG_BITMASK_READ_ONLY
/// Makes a `DLManagedTensorVersioned` a buffer, as its `dl_tensor` is. It is refused as an output
/// if it is flagged as read-only.
template <>
struct buffer_traits<DLManagedTensorVersioned>
    : detail::managed_dlpack_traits<DLManagedTensorVersioned> {
  static const char* unsupported(const DLManagedTensorVersioned& tensor) {
    if (tensor.version.major != DLPACK_MAJOR_VERSION) {
      return "this tensor is from another major version of DLPack";
    }
    return managed_dlpack_traits::unsupported(tensor);
  }

  static bool is_read_only(const DLManagedTensorVersioned& tensor) {
    return (tensor.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  }
};
#endif

}  // namespace SPANCL_NAMESPACE
