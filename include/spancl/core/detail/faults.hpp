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
  list_for_buffer,
  counts_for_layout,
  strided,
  temporary_owner,
  host_memory,
  device_memory,
  read_only,
  holds_addresses,
  not_a_value,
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
  not_fusable,
  not_two_lists,
  needs_nvcc,
  order_not_offered,
  not_in_rank_order,
  functor_needs_type,
  functor_call,
  function_on_device,
  wire_type,
  not_float,
  counts_not_on_host,
  counts_not_integers,
  // Only a value can have these, and their sentences quote it.
  unsupported,
  other_device,
  misaligned,
};

// clang-format off
// The sentences that both a type and a value can earn. A `static_assert` takes only a literal.
#define SPANCL_DETAIL_STRIDED "a strided view is not contiguous; copy it into a contiguous buffer first"
#define SPANCL_DETAIL_TEMPORARY_OWNER "this temporary owns its memory and would free it while the call is still using it"
#define SPANCL_DETAIL_HOST_MEMORY "this container is in host memory, which the GPU backend cannot use; pass a device buffer"
#define SPANCL_DETAIL_DEVICE_MEMORY "this container is in device memory, which the host backend cannot use; pass a host buffer"
#define SPANCL_DETAIL_READ_ONLY "the output buffer's elements are const"
#define SPANCL_DETAIL_TYPES_DIFFER "the buffers have different element types"
#define SPANCL_DETAIL_ORDERS_DIFFER "this call mixes row-major and column-major order, which would transpose the elements"
#define SPANCL_DETAIL_NOT_A_NUMBER "this element type can be moved but not reduced; use an 8-, 32- or 64-bit integer or a float type"
#define SPANCL_DETAIL_BOOL_ARITHMETIC "bool reduces only with logical_and or logical_or"
#define SPANCL_DETAIL_LOGIC_ON_NUMBERS "logical_and and logical_or reduce only bool"
#define SPANCL_DETAIL_COMPLEX_OP "complex numbers reduce only with sum or avg"
#define SPANCL_DETAIL_RUN_TIME_OP "a run-time op needs real numbers; name the op for bool and complex elements"
#define SPANCL_DETAIL_FACTOR_TYPE "the factor of premul_sum does not fit the element type"
#define SPANCL_DETAIL_FUNCTOR_TYPE "the op is for another element type than the buffer's"
#define SPANCL_DETAIL_NOT_FLOAT "sent_as needs buffers of float"
#define SPANCL_DETAIL_COUNTS_NOT_INTEGERS "the counts must be a range of integers on the host, or a buffer of 32- or 64-bit integers"

template <fault Fault>
consteval bool explain() {
  static_assert(Fault != fault::not_a_communicator, "spancl: the first argument must be a communicator; wrap a raw handle with borrow()");
  static_assert(Fault != fault::not_on_gpu, "spancl: this call needs a GPU communicator; the host backend has no streams, graphs or connections to set up");
  static_assert(Fault != fault::bare_pointer, "spancl: a buffer needs data() and size(); wrap a pointer and a count in a std::span");
  static_assert(Fault != fault::not_a_buffer, "spancl: this is no buffer; it needs data() and size(), a header from spancl/adapters, or a specialisation of spancl::buffer_traits");
  static_assert(Fault != fault::no_element_type, "spancl: this buffer has no element type; pass a spancl::any_span of its address, its number of elements and their dtype");
  static_assert(Fault != fault::not_a_buffer_range, "spancl: without a layout, this argument must be a random-access range of buffers, one per rank");
  static_assert(Fault != fault::list_for_buffer, "spancl: this is a list of buffers, where one buffer belongs; write spancl::fused(list), make a call for each inside grouped(), or pass one for each rank to a _v call without a layout");
  static_assert(Fault != fault::counts_for_layout, "spancl: this call takes a layout, not a range of counts; write spancl::layout(counts)");
  static_assert(Fault != fault::strided, "spancl: " SPANCL_DETAIL_STRIDED);
  static_assert(Fault != fault::temporary_owner, "spancl: " SPANCL_DETAIL_TEMPORARY_OWNER);
  static_assert(Fault != fault::host_memory, "spancl: " SPANCL_DETAIL_HOST_MEMORY);
  static_assert(Fault != fault::device_memory, "spancl: " SPANCL_DETAIL_DEVICE_MEMORY);
  static_assert(Fault != fault::read_only, "spancl: " SPANCL_DETAIL_READ_ONLY);
  static_assert(Fault != fault::holds_addresses, "spancl: the elements are pointers or views, which mean nothing on another rank");
  static_assert(Fault != fault::not_a_value, "spancl: a host value must hold its elements itself, as a number, a struct or a std::array does; pass a container to the collective without _value");
  static_assert(Fault != fault::not_copyable, "spancl: the element type is not trivially copyable; if its bytes are its value, specialise spancl::element_traits");
  static_assert(Fault != fault::lanes_do_not_fill, "spancl: the lanes in this type's element_traits do not add up to its size");
  static_assert(Fault != fault::types_differ, "spancl: " SPANCL_DETAIL_TYPES_DIFFER);
  static_assert(Fault != fault::orders_differ, "spancl: " SPANCL_DETAIL_ORDERS_DIFFER);
  static_assert(Fault != fault::not_an_op, "spancl: the op must be sum, prod, minimum, maximum, avg, premul_sum, logical_and or logical_or; wrap any other functor in spancl::in_rank_order");
  static_assert(Fault != fault::not_a_number, "spancl: " SPANCL_DETAIL_NOT_A_NUMBER ", or specialise spancl::element_traits");
  static_assert(Fault != fault::bool_arithmetic, "spancl: " SPANCL_DETAIL_BOOL_ARITHMETIC);
  static_assert(Fault != fault::logic_on_numbers, "spancl: " SPANCL_DETAIL_LOGIC_ON_NUMBERS);
  static_assert(Fault != fault::complex_op, "spancl: " SPANCL_DETAIL_COMPLEX_OP);
  static_assert(Fault != fault::run_time_op, "spancl: " SPANCL_DETAIL_RUN_TIME_OP);
  static_assert(Fault != fault::factor_type, "spancl: " SPANCL_DETAIL_FACTOR_TYPE);
  static_assert(Fault != fault::device_factor, "spancl: the host backend cannot read a device_scalar");
  static_assert(Fault != fault::functor_type, "spancl: " SPANCL_DETAIL_FUNCTOR_TYPE);
  static_assert(Fault != fault::not_fusable, "spancl: only all_reduce, broadcast, all_gather and reduce_scatter take fused lists; put other calls inside grouped()");
  static_assert(Fault != fault::not_two_lists, "spancl: fused takes a random-access range of buffers, and the input and the output must both be fused");
  static_assert(Fault != fault::needs_nvcc, "spancl: fused, in_rank_order and sent_as launch kernels on the GPU, so compile this file with nvcc");
  static_assert(Fault != fault::order_not_offered, "spancl: only all_reduce, reduce, reduce_scatter and reduce_scatter_v with a layout take in_rank_order and sent_as");
  static_assert(Fault != fault::not_in_rank_order, "spancl: in_rank_order and sent_as do not take premul_sum, and sent_as takes no functor");
  static_assert(Fault != fault::functor_needs_type, "spancl: a functor needs buffers whose element type is known at compile time");
  static_assert(Fault != fault::functor_call, "spancl: in_rank_order takes an op, or a functor that makes one element of two and whose call operator is const");
  static_assert(Fault != fault::function_on_device, "spancl: a kernel cannot call a function by its address on the host; pass a functor or a __device__ lambda");
  static_assert(Fault != fault::wire_type, "spancl: sent_as sends as __half, __nv_bfloat16, float16_bits or bfloat16_bits");
  static_assert(Fault != fault::not_float, "spancl: " SPANCL_DETAIL_NOT_FLOAT);
  static_assert(Fault != fault::counts_not_on_host, "spancl: the counts must be a range of integers in host memory; exchange_routing also takes them on the device");
  static_assert(Fault != fault::counts_not_integers, "spancl: " SPANCL_DETAIL_COUNTS_NOT_INTEGERS);
  return Fault == fault::none;
}

/// The same words, for a fault that only a value shows.
constexpr const char* sentence_for(fault found) {
  switch (found) {
    case fault::strided: return SPANCL_DETAIL_STRIDED;
    case fault::temporary_owner: return SPANCL_DETAIL_TEMPORARY_OWNER;
    case fault::host_memory: return SPANCL_DETAIL_HOST_MEMORY;
    case fault::device_memory: return SPANCL_DETAIL_DEVICE_MEMORY;
    case fault::read_only: return SPANCL_DETAIL_READ_ONLY;
    case fault::types_differ: return SPANCL_DETAIL_TYPES_DIFFER;
    case fault::orders_differ: return SPANCL_DETAIL_ORDERS_DIFFER;
    case fault::not_a_number: return SPANCL_DETAIL_NOT_A_NUMBER;
    case fault::bool_arithmetic: return SPANCL_DETAIL_BOOL_ARITHMETIC;
    case fault::logic_on_numbers: return SPANCL_DETAIL_LOGIC_ON_NUMBERS;
    case fault::complex_op: return SPANCL_DETAIL_COMPLEX_OP;
    case fault::run_time_op: return SPANCL_DETAIL_RUN_TIME_OP;
    case fault::factor_type: return SPANCL_DETAIL_FACTOR_TYPE;
    case fault::functor_type: return SPANCL_DETAIL_FUNCTOR_TYPE;
    case fault::not_float: return SPANCL_DETAIL_NOT_FLOAT;
    case fault::counts_not_integers: return SPANCL_DETAIL_COUNTS_NOT_INTEGERS;
    default: return "";
  }
}
// clang-format on

}  // namespace SPANCL_NAMESPACE::detail
