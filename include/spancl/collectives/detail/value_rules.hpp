#pragma once

// The type rules again, for buffers of which only a value says enough. A call on spans and
// containers compiles none of this.

#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/run_time_op.hpp>

#include <cstddef>
#include <source_location>
#include <string>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// What all buffers of one call must agree with.
struct buffer_terms {
  memory_space memory;
  int device = -1;
  dtype type = dtype::byte;
  element_order order = element_order::flat;  // of the first buffer that has one
};

/// One buffer of a call, as messages name it.
struct buffer_role {
  const char* name;
  bool is_written;
  int index = -1;  // in a range
};

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_buffer(communicator_state& state,
                                                                 const call& c, buffer_role role,
                                                                 const std::string& cause) {
  refuse_call(state, c,
              role.index < 0 ? concat(role.name, ": ", cause)
                             : concat(role.name, " ", role.index, ": ", cause));
}

inline void require_buffer(communicator_state& state, const call& c, buffer_terms& terms,
                           buffer_role role, const buffer_facts& facts) {
  if (facts.unsupported != nullptr) refuse_buffer(state, c, role, facts.unsupported);
  fault found = buffer_fault(facts, terms.memory, role.is_written);
  if (found == fault::none) found = order_fault(terms.order, facts.order);
  if (found != fault::none) refuse_buffer(state, c, role, sentence_for(found));
  if (facts.order != element_order::flat) terms.order = facts.order;

  if (facts.space == memory_space::device && facts.device >= 0 && facts.device != terms.device) {
    refuse_buffer(state, c, role,
                  concat("it is on device ", facts.device, ", but the communicator is on device ",
                         terms.device));
  }
  const bool has_no_type = facts.type == dtype::byte && facts.elements.count == 0;
  if (facts.type != terms.type && !has_no_type) {
    const auto name = [](dtype type) { return is_valid(type) ? to_string(type) : "no dtype"; };
    refuse_buffer(state, c, role,
                  concat(sentence_for(fault::types_differ), ": it has ", name(facts.type),
                         ", but the call has ", name(terms.type)));
  }
  // A typed pointer promises this, and a GPU faults without it.
  const std::size_t alignment = c.type.size / c.type.lanes;
  if (facts.elements.count != 0 && address_of(facts.elements) % alignment != 0) {
    refuse_buffer(state, c, role, concat("its address is not a multiple of ", alignment));
  }
}

/// Calls `visit(role, facts)` for the buffer that `argument` is, or for each one in its range.
template <class Argument, class Value, class Visit>
void for_each_buffer(Value& argument, buffer_role role, Visit visit) {
  using rules = operand_rules<Argument>;
  if constexpr (rules::is_range) {
    for (auto&& one : argument) {
      ++role.index;
      visit(role, rules::inspector::of_value(one));
    }
  } else if constexpr (!std::is_same_v<Argument, absent>) {
    visit(role, rules::inspector::of_value(argument));
  }
}

template <class Backend>
buffer_terms terms_for(const Backend& b, element_order order) {
  buffer_terms terms{.memory = Backend::memory, .order = order};
  if constexpr (Backend::memory == memory_space::device) terms.device = b.state().device;
  return terms;
}

/// The calls along a dimension read their buffers as row-major tensors.
constexpr element_order order_required_by(collective kind) {
  const bool is_along = is_any(operation_of(kind), collective::all_gather_along,
                               collective::reduce_scatter_along, collective::all_to_all_along);
  return is_along ? element_order::row_major : element_order::flat;
}

template <class In, class Out, class Backend, class InValue, class OutValue, class Op>
call call_for_values(const Backend& b, InValue& in, OutValue& out, collective kind,
                     std::source_location where, std::size_t count, int root, const Op& op) {
  const auto for_all_buffers = [&](auto visit) {
    for_each_buffer<In>(in, {"input", false}, visit);
    for_each_buffer<Out>(out, {"output", true}, visit);
  };
  using element_type = common_element_t<In, Out>;
  constexpr bool has_op = !std::is_same_v<Op, absent>;
  buffer_terms terms = terms_for(b, order_required_by(kind));
  call c{.kind = operation_of(kind), .where = where, .count = count, .root = root};
  if constexpr (std::is_void_v<element_type>) {
    for_all_buffers([&](buffer_role /*role*/, const buffer_facts& facts) {
      if (terms.type == dtype::byte) terms.type = facts.type;
    });
    c.type = element_for(terms.type);
    if constexpr (has_op) c.op = detail::erase_op(op, terms.type);
  } else {
    terms.type = find_dtype<element_type>();
    c = make_call<element_type>(kind, where, count, root, op);
  }
  for_all_buffers([&](buffer_role role, const buffer_facts& facts) {
    require_buffer(b.state(), c, terms, role, facts);
  });
  if constexpr (std::is_void_v<element_type> && has_op) {
    const fault found = reduction_fault(c.type.type, is_complex(terms.type), op_traits<Op>::code,
                                        detail::op_fits(op, terms.type));
    if (found != fault::none)
      refuse(b.state(), c, to_string(terms.type), ": ", sentence_for(found));
  }
  return c;
}

/// True if the type rules have left nothing to check. The arguments are as `accepts` takes them.
template <class... Arguments>
inline constexpr bool is_settled_by_types =
    !std::disjunction_v<std::bool_constant<operand_rules<Arguments>::needs_value>...>;

/// The call on `in` and `out`, once their values have passed the rules that their types left open.
template <class In, class Out, class Backend, class InValue, class OutValue, class Kind,
          class Op = absent>
[[SPANCL_DETAIL_INLINE]] inline call call_for(const Backend& b, InValue&& in, OutValue&& out,
                                              Kind any_kind, std::source_location where,
                                              std::size_t count, int root = 0, const Op& op = {}) {
  const auto kind = static_cast<collective>(any_kind);
  if constexpr (is_settled_by_types<In, Out>) {
    return make_call<common_element_t<In, Out>>(kind, where, count, root, op);
  } else {
    return call_for_values<In, Out>(b, in, out, kind, where, count, root, op);
  }
}

template <class Buffer>
dtype dtype_in(Buffer& buffer) {
  return buffer_inspector<Buffer&>::of_value(buffer).type;
}

/// The same rules for the scratch buffer of a call along a dimension, whose input is `in`.
template <class In, class Scratch, class Backend>
void require_scratch(const Backend& b, const call& c, In& in, Scratch& scratch) {
  if constexpr (!is_settled_by_types<In, Scratch>) {
    buffer_terms terms = terms_for(b, element_order::flat);
    terms.type = detail::dtype_in(in);
    require_buffer(b.state(), c, terms, {"scratch", true},
                   buffer_inspector<Scratch>::of_value(scratch));
  }
}

}  // namespace SPANCL_NAMESPACE::detail
