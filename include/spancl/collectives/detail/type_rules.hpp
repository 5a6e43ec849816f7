#pragma once

// Which calls compile. Each refusal is one sentence, and only the first that applies is given.

#include <spancl/collectives/detail/backend.hpp>

#include <array>
#include <cstdint>
#include <source_location>
#include <span>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

enum class fault : std::uint8_t {
  none,
  not_a_communicator,
  not_on_gpu,
  not_a_buffer,
  not_a_buffer_range,
  strided,
  temporary_owner,
  host_memory,
  device_memory,
  read_only,
  holds_addresses,
  not_copyable,
  lanes_do_not_fill,
  types_differ,
  not_an_op,
  not_a_number,
  bool_arithmetic,
  logic_on_numbers,
  complex_op,
  run_time_op,
  factor_type,
  device_factor,
  functor_type,
};

// clang-format off
template <fault Fault>
consteval bool explain() {
  static_assert(Fault != fault::not_a_communicator, "spancl: the first argument must be a communicator; wrap a raw handle with borrow()");
  static_assert(Fault != fault::not_on_gpu, "spancl: this call needs a GPU communicator; the host backend has no streams, graphs or connections to set up");
  static_assert(Fault != fault::not_a_buffer, "spancl: a buffer needs data() and size(); wrap a pointer and a count in a std::span");
  static_assert(Fault != fault::not_a_buffer_range, "spancl: without a layout, this argument must be a random-access range of buffers, one per rank");
  static_assert(Fault != fault::strided, "spancl: a strided view is not contiguous; copy it into a contiguous buffer first");
  static_assert(Fault != fault::temporary_owner, "spancl: this temporary owns its memory and would free it while the call is still using it");
  static_assert(Fault != fault::host_memory, "spancl: this container is in host memory, which the GPU backend cannot use; pass a device buffer");
  static_assert(Fault != fault::device_memory, "spancl: this container is in device memory, which the host backend cannot use; pass a host buffer");
  static_assert(Fault != fault::read_only, "spancl: the output buffer's elements are const");
  static_assert(Fault != fault::holds_addresses, "spancl: the elements are pointers or views, which mean nothing on another rank");
  static_assert(Fault != fault::not_copyable, "spancl: the element type is not trivially copyable; if its bytes are its value, specialise spancl::element_traits");
  static_assert(Fault != fault::lanes_do_not_fill, "spancl: the lanes in this type's element_traits do not add up to its size");
  static_assert(Fault != fault::types_differ, "spancl: the buffers have different element types");
  static_assert(Fault != fault::not_an_op, "spancl: the op must be sum, prod, minimum, maximum, avg, premul_sum, logical_and or logical_or");
  static_assert(Fault != fault::not_a_number, "spancl: this element type can be moved but not reduced; use an 8-, 32- or 64-bit integer or a float type, or specialise spancl::element_traits");
  static_assert(Fault != fault::bool_arithmetic, "spancl: bool reduces only with logical_and or logical_or");
  static_assert(Fault != fault::logic_on_numbers, "spancl: logical_and and logical_or reduce only bool");
  static_assert(Fault != fault::complex_op, "spancl: complex numbers reduce only with sum or avg");
  static_assert(Fault != fault::run_time_op, "spancl: a run-time op needs real numbers; name the op for bool and complex elements");
  static_assert(Fault != fault::factor_type, "spancl: the factor of premul_sum does not fit the element type");
  static_assert(Fault != fault::device_factor, "spancl: the host backend cannot read a device_scalar");
  static_assert(Fault != fault::functor_type, "spancl: the op is for another element type than the buffer's");
  return Fault == fault::none;
}
// clang-format on

/// Stands for a buffer or an op that a call does not have.
struct absent {};

/// Stands for a range with one buffer per rank.
template <class Range>
struct each_of {};

/// A pointer, an iterator, or a fancy pointer such as Thrust's.
template <class T>
concept pointer_like = std::is_pointer_v<T> || std::is_member_pointer_v<T> ||
                       requires { typename T::iterator_category; };

template <class T>
consteval fault element_fault() {
  if constexpr (has_lanes<T>) {
    return innermost_lane<T>::count * sizeof(lane_t<T>) == sizeof(T) ? fault::none
                                                                     : fault::lanes_do_not_fill;
  } else if constexpr (std::is_array_v<T>) {
    return element_fault<std::remove_cv_t<std::remove_all_extents_t<T>>>();
  } else if constexpr (buffer<T> && fixed_array<T>) {
    return element_fault<value_t<T>>();
  } else if constexpr (buffer<T> || pointer_like<T>) {
    return fault::holds_addresses;
  } else {
    return std::is_trivially_copyable_v<T> || is_number(scalar_of<T>()) ? fault::none
                                                                        : fault::not_copyable;
  }
}

/// Judges one argument. `Argument` is as a forwarding reference deduces it.
template <class Argument>
struct operand_rules {
  using element_type = absent;

  static consteval fault check(memory_space /*memory*/, bool /*is_written*/) {
    return std::is_same_v<Argument, absent> ? fault::none : fault::not_a_buffer;
  }
};

template <buffer Argument>
struct operand_rules<Argument> {
  using element_type = value_t<Argument>;

  static consteval fault check(memory_space memory, bool is_written) {
    using plain = std::remove_cvref_t<Argument>;
    constexpr memory_space space = space_of<plain>();
    if (!is_contiguous<plain>()) return fault::strided;
    if (space != memory_space::unknown && space != memory) {
      return space == memory_space::host ? fault::host_memory : fault::device_memory;
    }
    if (!std::is_lvalue_reference_v<Argument> && is_owner<plain>()) return fault::temporary_owner;
    if (is_written && std::is_const_v<pointee_t<Argument>>) return fault::read_only;
    return element_fault<element_type>();
  }
};

template <class Range>
using item_t = decltype(std::begin(std::declval<Range&>())[0]);

template <class Range>
concept buffer_range = buffer<item_t<Range>> && requires(Range& range) { std::size(range); };

template <class Range>
struct operand_rules<each_of<Range>> {
  using element_type = absent;

  static consteval fault check(memory_space /*memory*/, bool /*is_written*/) {
    return fault::not_a_buffer_range;
  }
};

// The items of a temporary container are temporaries too.
template <buffer_range Range>
struct operand_rules<each_of<Range>>
    : operand_rules<std::conditional_t<!std::is_lvalue_reference_v<Range> &&
                                           is_owner<std::remove_cvref_t<Range>>(),
                                       std::remove_reference_t<item_t<Range>>, item_t<Range>>> {};

template <class Argument>
using element_t = typename operand_rules<Argument>::element_type;

template <class T, class Op>
consteval fault op_fault(memory_space memory) {
  constexpr op_code code = op_traits<Op>::code;
  if constexpr (std::is_same_v<Op, absent>) {
    return fault::none;
  } else if constexpr (code == op_code::none) {
    return fault::not_an_op;
  } else {
    constexpr scalar type = element_of<T>.type;
    constexpr bool is_logic = code == op_code::logical_and || code == op_code::logical_or;
    if (type == scalar::byte) return fault::not_a_number;
    if (code == op_code::run_time && (type == scalar::boolean || holds_complex<T>())) {
      return fault::run_time_op;
    }
    if (is_logic != (type == scalar::boolean)) {
      return is_logic ? fault::logic_on_numbers : fault::bool_arithmetic;
    }
    if (holds_complex<T>() && code != op_code::sum && code != op_code::avg) {
      return fault::complex_op;
    }
    if (!op_traits<Op>::template fits<T>) {
      return code == op_code::premul_sum ? fault::factor_type : fault::functor_type;
    }
    constexpr bool reads_device = requires { op_traits<Op>::reads_device_memory; };
    return reads_device && memory != memory_space::device ? fault::device_factor : fault::none;
  }
}

template <class Comm, class In, class Out, class Op>
consteval fault call_fault() {
  if constexpr (!has_backend<Comm>) {
    return fault::not_a_communicator;
  } else {
    constexpr memory_space memory = backend_t<Comm>::memory;
    constexpr fault in_fault = operand_rules<In>::check(memory, false);
    constexpr fault out_fault = operand_rules<Out>::check(memory, true);
    if (in_fault != fault::none) return in_fault;
    if (out_fault != fault::none) return out_fault;
    if (!std::is_same_v<In, absent> && !std::is_same_v<Out, absent> &&
        !std::is_same_v<element_t<In>, element_t<Out>>) {
      return fault::types_differ;
    }
    return op_fault<element_t<In>, Op>(memory);
  }
}

/// True if the call is right; else a compile error. Guarding a body with it keeps that error alone.
template <class Comm, class In = absent, class Out = absent, class Op = absent>
inline constexpr bool accepts = explain<call_fault<Comm, In, Out, Op>()>();

template <class Comm, class In>
consteval fault gpu_call_fault() {
  if constexpr (has_backend<Comm>) {
    if (backend_t<Comm>::memory != memory_space::device) return fault::not_on_gpu;
  }
  return call_fault<Comm, In, absent, absent>();
}

/// The same, for a call that only the GPU backend has.
template <class Comm, class In = absent>
inline constexpr bool accepts_on_gpu = explain<gpu_call_fault<Comm, In>()>();

/// Keeps `f(comm, inout, op, where)` from being read as `f(comm, in, out, op)`.
template <class Op>
concept not_a_location = !std::is_same_v<std::remove_cvref_t<Op>, std::source_location>;

}  // namespace SPANCL_NAMESPACE::detail
