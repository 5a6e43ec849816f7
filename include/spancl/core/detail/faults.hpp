#pragma once

// What can be wrong with a call's buffers and op, each in one sentence.

#include <spancl/core/detail/macros.hpp>

#include <cstdint>

namespace SPANCL_NAMESPACE::detail {

enum class fault : std::uint8_t {
  none,
  not_a_communicator,
  not_on_gpu,
  bare_pointer,
  not_a_buffer,
  no_element_type,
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
  orders_differ,
  not_an_op,
  not_a_number,
  bool_arithmetic,
  logic_on_numbers,
  complex_op,
  run_time_op,
  factor_type,
  device_factor,
  functor_type,
  counts_not_on_host,
};

// clang-format off
template <fault Fault>
consteval bool explain() {
  static_assert(Fault != fault::not_a_communicator, "spancl: the first argument must be a communicator; wrap a raw handle with borrow()");
  static_assert(Fault != fault::not_on_gpu, "spancl: this call needs a GPU communicator; the host backend has no streams, graphs or connections to set up");
  static_assert(Fault != fault::bare_pointer, "spancl: a buffer needs data() and size(); wrap a pointer and a count in a std::span");
  static_assert(Fault != fault::not_a_buffer, "spancl: this is no buffer; it needs data() and size(), a header from spancl/adapters, or a specialisation of spancl::buffer_traits");
  static_assert(Fault != fault::no_element_type, "spancl: this buffer has no element type; pass a spancl::any_span of its address, its number of elements and their dtype");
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
  static_assert(Fault != fault::orders_differ, "spancl: this call mixes row-major and column-major order, which would transpose the elements");
  static_assert(Fault != fault::not_an_op, "spancl: the op must be sum, prod, minimum, maximum, avg, premul_sum, logical_and or logical_or");
  static_assert(Fault != fault::not_a_number, "spancl: this element type can be moved but not reduced; use an 8-, 32- or 64-bit integer or a float type, or specialise spancl::element_traits");
  static_assert(Fault != fault::bool_arithmetic, "spancl: bool reduces only with logical_and or logical_or");
  static_assert(Fault != fault::logic_on_numbers, "spancl: logical_and and logical_or reduce only bool");
  static_assert(Fault != fault::complex_op, "spancl: complex numbers reduce only with sum or avg");
  static_assert(Fault != fault::run_time_op, "spancl: a run-time op needs real numbers; name the op for bool and complex elements");
  static_assert(Fault != fault::factor_type, "spancl: the factor of premul_sum does not fit the element type");
  static_assert(Fault != fault::device_factor, "spancl: the host backend cannot read a device_scalar");
  static_assert(Fault != fault::functor_type, "spancl: the op is for another element type than the buffer's");
  static_assert(Fault != fault::counts_not_on_host, "spancl: the counts must be a range of integers in host memory; to leave them on the device, give each expert a fixed capacity and use all_to_all_along");
  return Fault == fault::none;
}

/// The same words for a fault that only a value shows. A `static_assert` takes nothing but a
/// literal, so they stand twice, and tests/compile_fail/run.py compares them.
constexpr const char* sentence_for(fault found) {
  switch (found) {
    case fault::strided: return "a strided view is not contiguous; copy it into a contiguous buffer first";
    case fault::temporary_owner: return "this temporary owns its memory and would free it while the call is still using it";
    case fault::host_memory: return "this container is in host memory, which the GPU backend cannot use; pass a device buffer";
    case fault::device_memory: return "this container is in device memory, which the host backend cannot use; pass a host buffer";
    case fault::read_only: return "the output buffer's elements are const";
    case fault::types_differ: return "the buffers have different element types";
    case fault::orders_differ: return "this call mixes row-major and column-major order, which would transpose the elements";
    case fault::not_a_number: return "this element type can be moved but not reduced; use an 8-, 32- or 64-bit integer or a float type";
    case fault::bool_arithmetic: return "bool reduces only with logical_and or logical_or";
    case fault::logic_on_numbers: return "logical_and and logical_or reduce only bool";
    case fault::complex_op: return "complex numbers reduce only with sum or avg";
    case fault::run_time_op: return "a run-time op needs real numbers; name the op for bool and complex elements";
    case fault::factor_type: return "the factor of premul_sum does not fit the element type";
    case fault::functor_type: return "the op is for another element type than the buffer's";
    default: return "";
  }
}
// clang-format on

}  // namespace SPANCL_NAMESPACE::detail
