#pragma once

// Which calls compile. Only the first fault that applies is given. The rules that are `constexpr`
// also judge values, in value_rules.hpp.

#include <spancl/collectives/detail/backend.hpp>
#include <spancl/core/detail/buffer_facts.hpp>
#include <spancl/core/detail/faults.hpp>
#include <spancl/core/fused.hpp>
#include <spancl/core/in_rank_order.hpp>

#include <span>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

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
concept is_view_or_container = !std::is_void_v<T> && buffer<T> && !fixed_array<T> && !has_lanes<T>;

template <class T>
consteval fault element_fault() {
  if constexpr (std::is_void_v<T>) {
    return fault::none;
  } else if constexpr (has_lanes<T>) {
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

constexpr fault buffer_fault(const buffer_facts& facts, memory_space memory, bool is_written) {
  if (!facts.is_contiguous) return fault::strided;
  if (facts.space != memory_space::unknown && facts.space != memory) {
    return facts.space == memory_space::host ? fault::host_memory : fault::device_memory;
  }
  if (facts.is_temporary_owner) return fault::temporary_owner;
  return is_written && facts.is_read_only ? fault::read_only : fault::none;
}

constexpr fault order_fault(element_order one, element_order other) {
  const bool agree = one == other || one == element_order::flat || other == element_order::flat;
  return agree ? fault::none : fault::orders_differ;
}

/// `fits` tells whether the op's own operand or factor suits the elements.
constexpr fault reduction_fault(scalar type, bool is_complex, op_code code, bool fits) {
  const bool is_logic = code == op_code::logical_and || code == op_code::logical_or;
  if (type == scalar::byte) return fault::not_a_number;
  if (code == op_code::run_time && (type == scalar::boolean || is_complex)) {
    return fault::run_time_op;
  }
  if (is_logic != (type == scalar::boolean)) {
    return is_logic ? fault::logic_on_numbers : fault::bool_arithmetic;
  }
  if (is_complex && code != op_code::sum && code != op_code::avg) return fault::complex_op;
  if (!fits) return code == op_code::premul_sum ? fault::factor_type : fault::functor_type;
  return fault::none;
}

/// Judges one argument. `Argument` is as a forwarding reference deduces it.
template <class Argument>
struct operand_rules {
  using element_type = void;  // as for a buffer whose type is known at run time
  static constexpr element_order order = element_order::flat;
  static constexpr bool needs_value = false;
  static constexpr bool is_range = false;

  static consteval fault check(memory_space /*memory*/, bool /*is_written*/) {
    if (std::is_same_v<Argument, absent>) return fault::none;
    if (fused_argument<Argument>) return fault::not_fusable;
    if (std::is_pointer_v<std::decay_t<Argument>>) return fault::bare_pointer;
    if (!has_data_and_size<Argument>) return fault::not_a_buffer;
    return has_strides<std::remove_cvref_t<Argument>> ? fault::strided : fault::no_element_type;
  }
};

template <buffer Argument>
struct operand_rules<Argument> {
  using element_type = value_t<Argument>;
  using inspector = buffer_inspector<Argument>;
  static constexpr buffer_facts facts = inspector::of_type();
  static constexpr element_order order = facts.order;
  static constexpr bool needs_value = inspector::needs_value;
  static constexpr bool is_range = false;

  static consteval fault check(memory_space memory, bool is_written) {
    constexpr bool holds_text = requires { typename element_type::traits_type; };
    if (is_view_or_container<element_type> && !holds_text) return fault::list_for_buffer;
    const fault found = buffer_fault(facts, memory, is_written);
    return found != fault::none ? found : element_fault<element_type>();
  }
};

template <class Range>
using item_t = decltype(std::begin(std::declval<Range&>())[0]);

template <class Range>
concept buffer_range = buffer<item_t<Range>> && requires(Range& range) { std::size(range); };

template <class Range>
struct operand_rules<each_of<Range>> : operand_rules<absent> {
  static consteval fault check(memory_space /*memory*/, bool /*is_written*/) {
    return fault::not_a_buffer_range;
  }
};

template <class Range>
consteval bool is_temporary_container() {
  using plain = std::remove_cvref_t<Range>;
  if constexpr (std::is_lvalue_reference_v<Range>) {
    return false;
  } else if constexpr (requires { buffer_traits<plain>::is_owner; }) {
    return buffer_traits<plain>::is_owner;
  } else {
    return container_traits<plain>::is_owner;
  }
}

// The items of a temporary container are temporaries too.
template <buffer_range Range>
struct operand_rules<each_of<Range>>
    : operand_rules<std::conditional_t<is_temporary_container<Range>(),
                                       std::remove_reference_t<item_t<Range>>, item_t<Range>>> {
  static constexpr bool is_range = true;
};

template <class Argument>
using element_t = typename operand_rules<Argument>::element_type;

/// The element type of a call, or void if neither argument's type gives it.
template <class In, class Out>
using common_element_t =
    std::conditional_t<std::is_void_v<element_t<In>>, element_t<Out>, element_t<In>>;

template <class T, class Op>
consteval fault op_fault(memory_space memory) {
  constexpr op_code code = op_traits<Op>::code;
  if constexpr (std::is_same_v<Op, absent>) {
    return fault::none;
  } else if constexpr (code == op_code::none) {
    return is_in_rank_order<Op> ? fault::order_not_offered : fault::not_an_op;
  } else {
    if constexpr (!std::is_void_v<T>) {
      constexpr fault found = reduction_fault(element_of<T>.type, holds_complex<T>(), code,
                                              op_traits<Op>::template fits<T>);
      if (found != fault::none) return found;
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
    if (!std::is_same_v<common_element_t<In, Out>, common_element_t<Out, In>>) {
      return fault::types_differ;
    }
    if (order_fault(operand_rules<In>::order, operand_rules<Out>::order) != fault::none) {
      return fault::orders_differ;
    }
    return op_fault<common_element_t<In, Out>, Op>(memory);
  }
}

/// True if the call is right; else a compile error. Guarding a body with it keeps that error alone.
template <class Comm, class In = absent, class Out = absent, class Op = absent>
inline constexpr bool accepts = explain<call_fault<Comm, In, Out, Op>()>();

/// The same, for a call on a host value of `Element`s.
template <class Comm, class Element, class Op = absent>
inline constexpr bool accepts_value =
    explain<is_view_or_container<Element> ? fault::not_a_value
                                          : call_fault<Comm, std::span<Element>, absent, Op>()>();

/// The same, for a call that reads its buffers as row-major tensors.
template <class In, class Out>
inline constexpr bool accepts_as_row_major =
    explain<order_fault(element_order::row_major, operand_rules<In>::order) != fault::none
                ? fault::orders_differ
                : order_fault(element_order::row_major, operand_rules<Out>::order)>();

/// A compile error, for the overloads that are there to catch `Counts` where a layout belongs.
template <class Counts>
inline constexpr bool accepts_as_layout =
    explain<std::is_void_v<Counts> ? fault::none : fault::counts_for_layout>();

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

}  // namespace SPANCL_NAMESPACE::detail
