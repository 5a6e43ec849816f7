#pragma once

// Which ops a packed call takes, and the local work for each.

#include <spancl/collectives/detail/packed/steps.hpp>
#include <spancl/core/detail/mix.hpp>
#include <spancl/core/in_rank_order.hpp>

#include <cstdint>
#include <functional>
#include <string_view>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// The standard's bitwise functors are not `__device__`, so these stand in for them.
template <char Sign>
struct bitwise {
  template <class T>
  SPANCL_DETAIL_HOST_DEVICE T operator()(T left, T right) const {
    return static_cast<T>(Sign == '&' ? left & right : Sign == '|' ? left | right : left ^ right);
  }
};

// clang-format off
template <class Functor> const Functor& callable_anywhere(const Functor& given) { return given; }
template <class T> bitwise<'&'> callable_anywhere(const std::bit_and<T>& /*given*/) { return {}; }
template <class T> bitwise<'|'> callable_anywhere(const std::bit_or<T>& /*given*/) { return {}; }
template <class T> bitwise<'^'> callable_anywhere(const std::bit_xor<T>& /*given*/) { return {}; }
// clang-format on

/// Stands for a functor's bare name, such as `bit_or`, which all compilers spell alike. A lambda
/// has none.
template <class Functor>
consteval std::uint64_t checksum_of_name() {
  std::string_view name = type_name<Functor>();
  for (int depth = 0; !name.empty() && (depth > 0 || name.back() == '>'); name.remove_suffix(1)) {
    depth += name.back() == '>' ? 1 : name.back() == '<' ? -1 : 0;
  }
  name.remove_prefix(name.find_last_of(":)") + 1);
  std::uint64_t checksum = 0;
  if (name.starts_with("__nv_")) return checksum;  // nvcc's wrapper of a lambda
  for (const char letter : name) checksum = mix(checksum + static_cast<unsigned char>(letter));
  return checksum;
}

/// Host code cannot ask what a `__device__` lambda takes, nor under clang which functor is one.
template <class Functor>
inline constexpr bool may_be_for_device =
#if defined(__NVCC__)
    __nv_is_extended_device_lambda_closure_type(Functor);
#elif defined(__CUDACC__)
    true;
#else
    false;
#endif

template <class T>
concept short_integer = std::is_integral_v<T> && sizeof(T) == 2;

/// For the op of a fused call that the backend reduces, or that has none.
template <class Op>
struct packed_op {
  static constexpr rank_order order = rank_order::none;

  static constexpr std::uint64_t checksum() { return 0; }

  template <class T>
  static consteval fault check(memory_space memory) {
    return op_fault<T, Op>(memory);
  }

  template <class Backend, class T>
  static packed_kernels<Backend> kernels(const Op& /*op*/, operation /*pattern*/) {
    constexpr auto copy = &local_work<Backend>::template copy<std::byte, std::byte>;
    return {copy, copy};
  }
};

template <class Op, class Wire>
struct packed_op<in_rank_order<Op, Wire>> {
  static constexpr bool narrows = !std::is_void_v<Wire>;
  static constexpr bool is_functor = op_traits<Op>::code == op_code::none;
  static constexpr rank_order order = !narrows ? rank_order::exact
                                      : scalar_of<Wire>() == scalar::float16
                                          ? rank_order::as_float16
                                          : rank_order::as_bfloat16;

  static consteval std::uint64_t checksum() { return is_functor ? checksum_of_name<Op>() : 0; }

  template <class T>
  static consteval fault check(memory_space memory) {
    constexpr scalar wire = scalar_of<Wire>();
    if (narrows && wire != scalar::float16 && wire != scalar::bfloat16) return fault::wire_type;
    if constexpr (op_traits<Op>::code == op_code::premul_sum || (narrows && is_functor)) {
      return fault::not_in_rank_order;
    } else if constexpr (std::is_void_v<T>) {
      return is_functor ? fault::functor_needs_type : fault::none;
    } else if constexpr (is_functor) {
      if (memory == memory_space::device && !std::is_class_v<Op>) return fault::function_on_device;
      const bool fits = (may_be_for_device<Op> && memory == memory_space::device) ||
                        std::is_invocable_r_v<T, const Op&, const T&, const T&>;
      return fits ? fault::none : fault::functor_call;
    } else {
      return lane_fault(lane_of<T>(), holds_complex<T>(), op_traits<Op>::template fits<T>);
    }
  }

  static constexpr fault lane_fault(dtype lane, bool is_complex, bool fits) {
    if (narrows && lane != dtype::float32) return fault::not_float;
    const bool is_short = lane == dtype::int16 || lane == dtype::uint16;
    return reduction_fault(is_short ? scalar::int32 : element_for(lane).type, is_complex,
                           op_traits<Op>::code, fits);
  }

  template <class T>
  static consteval dtype lane_of() {
    return short_integer<lane_t<T>> ? find_dtype<lane_t<T>>()
                                    : static_cast<dtype>(element_of<T>.type);
  }

  template <class Backend, class T>
  static packed_kernels<Backend> kernels(const in_rank_order<Op, Wire>& given, operation pattern) {
    using work = local_work<Backend>;
    packed_kernels<Backend> made = packed_op<absent>::kernels<Backend, T>({}, pattern);
    if constexpr (is_functor) {
      made.fold = [functor = detail::callable_anywhere(given.op())](const Backend& b, const call& c,
                                                                    const fold_job& job) {
        work::template fold_with<T>(b, c, job, functor);
      };
    } else if constexpr (narrows) {
      made.pack = &work::template copy<float, Wire>;
      if (pattern == operation::all_reduce) made.unpack = &work::template copy<Wire, float>;
      made.fold = &work::template fold_numbers<float, Wire>;
    } else {
      made.fold = &work::template fold_numbers<lane_t<T>, void>;
    }
    return made;
  }
};

}  // namespace SPANCL_NAMESPACE::detail
