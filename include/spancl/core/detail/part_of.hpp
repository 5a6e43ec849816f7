#pragma once

// A view of some of a buffer's elements.

#include <spancl/core/any_span.hpp>
#include <spancl/core/detail/buffer_facts.hpp>
#include <spancl/core/detail/faults.hpp>

#include <cstddef>
#include <source_location>
#include <span>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// A view hides its buffer from the rules of a call, so these apply before it is made.
constexpr fault view_fault(const buffer_facts& facts) {
  if (!facts.is_contiguous) return fault::strided;
  return facts.is_temporary_owner ? fault::temporary_owner : fault::none;
}

/// `count` elements from `offset` of a buffer that must have `total`. `Buffer` is as a forwarding
/// reference deduces it.
template <buffer Buffer>
auto part_of(Buffer& whole, std::size_t total, std::size_t offset, std::size_t count,
             std::source_location where) {
  using inspector = buffer_inspector<Buffer>;
  static_cast<void>(explain<view_fault(inspector::of_type())>());
  const buffer_facts facts = inspector::of_value(whole);
  if (facts.unsupported != nullptr) refuse_value("layout", where, facts.unsupported);
  if (const fault found = view_fault(facts); found != fault::none) {
    refuse_value("layout", where, sentence_for(found));
  }
  if (facts.elements.count != total) {
    refuse_value("layout", where, "the buffer has ", facts.elements.count,
                 " elements, but the layout's total is ", total);
  }
  if constexpr (std::is_void_v<value_t<Buffer>>) {
    const std::byte* data = facts.elements.data;
    const any_span all = facts.is_read_only ? any_span(data, total, facts.type, facts.space, where)
                                            : any_span(const_cast<std::byte*>(data), total,
                                                       facts.type, facts.space, where);
    return all.subspan(offset, count, where);
  } else {
    return std::span<pointee_t<Buffer>>(detail::data_of(whole) + offset, count);
  }
}

}  // namespace SPANCL_NAMESPACE::detail
