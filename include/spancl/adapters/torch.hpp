#pragma once

// Lets the collectives take PyTorch's tensors, and a job use PyTorch's store. This header needs
// libtorch, with or without CUDA.

#include <spancl/core/any_span.hpp>
#include <spancl/core/buffer.hpp>
#include <spancl/core/detail/deadline.hpp>
#include <spancl/core/detail/thread.hpp>
#include <spancl/core/store.hpp>

#include <ATen/core/Tensor.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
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
  static at::IntArrayRef shape(const at::TensorBase& tensor) { return tensor.sizes(); }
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
/// Its requests run on threads of the library's. One that has no answer for 4 s, or for the job's
/// timeout if that is longer, throws `backend_error`, and so do all others until it has one. A
/// store that is written in Python needs the GIL on those threads, so release the GIL around every
/// call that blocks. Close the communicator before the store's server goes, and so before
/// `destroy_process_group`.
class torch_store final : public store {
 public:
  /// Shares `shared`, which must support `compareSet` and `deleteKey`, as PyTorch's own stores do.
  /// Where PyTorch can clone it, this has a connection of its own, and so works while the program
  /// waits in `shared`. Throws `argument_error` if it is null.
  explicit torch_store(c10::intrusive_ptr<c10d::Store> shared,
                       std::source_location where = std::source_location::current()) {
    if (!shared) detail::refuse_value("torch_store", where, "the store is null");
    client_->given = std::move(shared);
  }

  void set(std::string_view key, std::string_view value) override {
    attempt([name = prefixed(key), marked = detail::concat("=", value)](c10d::Store& store) {
      store.set(name, marked);
    });
  }

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    // c10d's own `get` and `wait` hold the client's lock while they wait. Swapping a value for
    // itself reads without waiting, and gives that value back if the key is missing.
    const auto found = std::make_shared<std::string>();
    const auto is_there = [&] {
      attempt([name = prefixed(key), found](c10d::Store& store) {
        const std::string missing = "?";
        *found = store.compareSet(name, missing, missing);
      });
      return found->starts_with('=');
    };
    if (!detail::poll_until(wait, is_there, detail::remote_backoff)) return std::nullopt;
    return found->substr(1);
  }

  std::int64_t add(std::string_view key, std::int64_t amount) override {
    const auto sum = std::make_shared<std::int64_t>();
    attempt([name = prefixed(key), amount, sum](c10d::Store& store) {
      *sum = store.add(name, amount);
    });
    return *sum;
  }

  void erase(std::string_view key) override {
    attempt([name = prefixed(key)](c10d::Store& store) { store.deleteKey(name); });
  }

  void allow_pauses(std::chrono::milliseconds longest) noexcept override {
    silence_limit_ = std::max(silence_limit_.load(), longest);
  }

 private:
  static std::string prefixed(std::string_view key) { return detail::concat("spancl/", key); }

  /// What a request that is left behind goes on using.
  struct client {
    c10::intrusive_ptr<c10d::Store> given;  // it may own the server
    c10::intrusive_ptr<c10d::Store> own;
    std::mutex mutex;
    std::atomic<int> unanswered = 0;

    /// Cloning waits for the first request, which has a deadline and does not hold the GIL.
    c10d::Store& get() {
      const std::lock_guard lock(mutex);
      if (!own) own = clone_of(given);
      return own ? *own : *given;
    }
  };

  template <class Pointer>
  static Pointer clone_of(const Pointer& given) {
    try {
      if constexpr (requires { given->clone(); }) return given->clone();
    } catch (const std::exception&) {  // a store in Python need not be able to
    }
    return given;
  }

  /// c10d waits for a frozen server without end, so `request` may be left behind, and must own all
  /// that it uses.
  void attempt(std::function<void(c10d::Store&)> request) {
    try {
      if (client_->unanswered <= 0) {
        if (detail::finishes_in_time(
                detail::deadline(silence_limit_),
                [held = client_, run = std::move(request)] { run(held->get()); },
                [held = client_] { --held->unanswered; }))
          return;
        ++client_->unanswered;
      }
    } catch (const backend_error&) {
      throw;
    } catch (const c10::Error& failure) {
      throw backend_error(
          detail::concat("PyTorch's store failed: ", failure.what_without_backtrace()));
    } catch (const std::runtime_error& failure) {
      throw backend_error(detail::concat("PyTorch's store failed: ", failure.what()));
    }
    throw backend_error(
        detail::concat("PyTorch's store has not answered for ", silence_limit_.load()), ETIMEDOUT);
  }

  std::atomic<std::chrono::milliseconds> silence_limit_{std::chrono::seconds(4)};
  std::shared_ptr<client> client_ = std::make_shared<client>();
};

}  // namespace SPANCL_NAMESPACE
