#pragma once

// Lets the collectives take PyTorch's tensors, and a job use PyTorch's store. This header needs
// libtorch, with or without CUDA.

#include <spancl/core/any_span.hpp>
#include <spancl/core/buffer.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/store.hpp>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace SPANCL_NAMESPACE {

// clang-format off
template <> struct element_traits<c10::Half> : lanes_of<float16_bits> {};
template <> struct element_traits<c10::BFloat16> : lanes_of<bfloat16_bits> {};
// clang-format on

namespace detail {

inline dtype find_dtype(at::ScalarType type) {
  switch (type) {
    case at::kChar: return dtype::int8;
    case at::kByte: return dtype::uint8;
    case at::kShort: return dtype::int16;
    case at::kUInt16: return dtype::uint16;
    case at::kInt: return dtype::int32;
    case at::kUInt32: return dtype::uint32;
    case at::kLong: return dtype::int64;
    case at::kUInt64: return dtype::uint64;
    case at::kHalf: return dtype::float16;
    case at::kFloat: return dtype::float32;
    case at::kDouble: return dtype::float64;
    case at::kBFloat16: return dtype::bfloat16;
    case at::kFloat8_e4m3fn: return dtype::float8_e4m3;
    case at::kFloat8_e5m2: return dtype::float8_e5m2;
    case at::kBool: return dtype::boolean;
    case at::kComplexHalf: return dtype::complex32;
    case at::kComplexFloat: return dtype::complex64;
    case at::kComplexDouble: return dtype::complex128;
    case at::ScalarType::Undefined: return no_dtype;
    default: return !c10::isQIntType(type) && c10::elementSize(type) == 1 ? dtype::byte : no_dtype;
  }
}

}  // namespace detail

/// Returns the `dtype` for one of PyTorch's types.
///
/// One-byte types that NCCL lacks, such as `float8_e8m0fnu`, give `dtype::byte`. Any other type
/// without a `dtype` is an `argument_error`.
inline dtype dtype_of(at::ScalarType type,
                      std::source_location where = std::source_location::current()) {
  const dtype found = detail::find_dtype(type);
  if (found == detail::no_dtype) {
    detail::refuse_value("dtype_of", where, "there is no dtype for ", c10::toString(type));
  }
  return found;
}

/// Makes an `at::Tensor` a buffer, if it is contiguous and on the CPU or a CUDA device.
///
/// The library never copies a tensor. A call throws `argument_error` for one that is not
/// contiguous, is not where the communicator runs, or does not hold its values in plain memory, as
/// a sparse, quantized or meta tensor does not. It also refuses a temporary that is the only owner
/// of its memory. Autograd sees neither what a collective reads nor what it writes.
template <std::derived_from<at::TensorBase> Tensor>
struct buffer_traits<Tensor> {
  static const char* unsupported(const at::TensorBase& tensor) {
    using enum c10::DispatchKey;
    if (!tensor.defined()) return "this tensor is undefined";
    const c10::DispatchKeySet keys = tensor.key_set();
    if (keys.has(Python)) return "this tensor is of a Python subclass with its own dispatch";
    if (keys.has(Functionalize)) return "this tensor is a functional wrapper";
    if (keys.has(FuncTorchBatched) || keys.has(FuncTorchGradWrapper) || keys.has(Batched)) {
      return "this tensor is wrapped by vmap or another function transform";
    }
    if (tensor.is_nested()) return "this tensor is nested";
    if (tensor.is_mkldnn()) return "this tensor has the mkldnn layout; call to_dense() first";
    if (tensor.layout() != at::kStrided) return "this tensor is sparse; call to_dense() first";
    if (tensor.is_quantized()) return "this tensor is quantized; call dequantize() first";
    if (tensor.is_conj()) return "this tensor is a conjugate view; call resolve_conj() first";
    if (tensor.is_neg()) return "this tensor is a negated view; call resolve_neg() first";
    if (tensor._is_zerotensor()) return "this tensor is a zero tensor, which has no memory";
    if (tensor.is_meta()) return "this tensor is a meta tensor, which has no memory";
    if (tensor.is_lazy() || tensor.is_xla()) return "this tensor is lazy";
    if (!tensor.is_cpu() && !tensor.is_cuda()) return "this tensor is on neither the CPU nor CUDA";
    if (type(tensor) == detail::no_dtype) return "this tensor's element type is not supported";
    return fits_its_storage(tensor) ? nullptr : "this tensor's storage has been freed or shrunk";
  }

  static void* data(const at::TensorBase& tensor) { return tensor.data_ptr(); }
  static std::size_t size(const at::TensorBase& tensor) {
    return static_cast<std::size_t>(tensor.numel());
  }
  static dtype type(const at::TensorBase& tensor) {
    return detail::find_dtype(tensor.scalar_type());
  }
  static memory_space space(const at::TensorBase& tensor) {
    return tensor.is_cuda() ? memory_space::device : memory_space::host;
  }
  static int device(const at::TensorBase& tensor) { return tensor.device().index(); }
  static bool is_contiguous(const at::TensorBase& tensor) { return tensor.is_contiguous(); }
  static element_order order(const at::TensorBase& tensor) {
    return detail::order_of_rank(static_cast<std::size_t>(tensor.dim()));
  }

  /// True for a copy such as `contiguous()` may return, and false for a view or `from_blob`.
  static bool is_owner(const at::TensorBase& tensor) {
    return tensor.use_count() == 1 && tensor.storage().use_count() == 1 &&
           tensor.storage().data_ptr().get_context() != nullptr;
  }

 private:
  /// FSDP frees a parameter's memory by resizing its storage, and leaves its shape as it was.
  static bool fits_its_storage(const at::TensorBase& tensor) {
    if (tensor.numel() == 0) return true;
    if (!tensor.has_storage()) return false;
    const auto end = static_cast<std::size_t>(tensor.storage_offset() + tensor.numel());
    return !tensor.is_contiguous() || end * tensor.itemsize() <= tensor.storage().nbytes();
  }
};

/// A store that keeps its entries in a `c10d::Store`, under keys that start with "spancl/".
///
/// The library also calls it from threads of its own. A store that is written in Python needs the
/// GIL for that, so release the GIL around every call that blocks. Close the communicator before
/// the store's server goes, and so before `destroy_process_group`.
class torch_store final : public store {
 public:
  /// Shares `shared`, which must support `compareSet` and `deleteKey`, as PyTorch's own stores do.
  /// Throws `argument_error` if it is null.
  explicit torch_store(c10::intrusive_ptr<c10d::Store> shared,
                       std::source_location where = std::source_location::current())
      : shared_(std::move(shared)) {
    if (!shared_) detail::refuse_value("torch_store", where, "the store is null");
  }

  void set(std::string_view key, std::string_view value) override {
    const std::string marked = detail::concat("=", value);
    attempt([&] { shared_->set(prefixed(key), marked); });
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    // c10d's own `get` and `wait` hold the client's lock while they wait. Swapping a value for
    // itself reads without waiting, and gives that value back if the key is missing.
    const std::string missing = "?";
    std::string found;
    const auto is_there = [&] {
      found = attempt([&] { return shared_->compareSet(prefixed(key), missing, missing); });
      return found.starts_with('=');
    };
    // All ranks ask one server, so they ask rarely.
    constexpr detail::backoff pace{.yield_until = {},
                                   .shortest_sleep = std::chrono::milliseconds(1),
                                   .longest_sleep = std::chrono::milliseconds(250)};
    if (!detail::poll_until(wait, is_there, pace)) return std::nullopt;
    return found.substr(1);
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    return attempt([&] { return shared_->add(prefixed(key), amount); });
  }

  void erase(std::string_view key) override {
    attempt([&] { shared_->deleteKey(prefixed(key)); });
  }

 private:
  static std::string prefixed(std::string_view key) { return detail::concat("spancl/", key); }

  template <class Request>
  static auto attempt(Request request) -> decltype(request()) {
    try {
      return request();
    } catch (const c10::Error& failure) {
      throw backend_error(
          detail::concat("PyTorch's store failed: ", failure.what_without_backtrace()));
    } catch (const std::runtime_error& failure) {
      throw backend_error(detail::concat("PyTorch's store failed: ", failure.what()));
    }
  }

  c10::intrusive_ptr<c10d::Store> shared_;
};

}  // namespace SPANCL_NAMESPACE
