#pragma once

// Erases a call's buffers, and applies the type rules again to those of which only a value says
// enough. A call on spans and containers compiles none of those rules.

#include <spancl/collectives/detail/size_rules.hpp>
#include <spancl/collectives/detail/submit.hpp>
#include <spancl/core/detail/factor.hpp>
#include <spancl/core/detail/run_time_op.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <type_traits>

namespace SPANCL_NAMESPACE::detail {

/// True if the type rules have left nothing to check. The arguments are as `accepts` takes them.
template <class... Arguments>
inline constexpr bool is_settled_by_types =
    !std::disjunction_v<std::bool_constant<operand_rules<Arguments>::needs_value>...>;

/// What the traits say of an argument: `buffer_facts`, or for a range only where it is.
template <class Argument, class Value>
[[SPANCL_DETAIL_INLINE]] inline auto facts_of(Value& argument) {
  if constexpr (operand_rules<Argument>::is_range) {
    return std::addressof(argument);
  } else if constexpr (std::is_same_v<Argument, absent>) {
    return absent{};
  } else {
    return operand_rules<Argument>::inspector::of_value(argument);
  }
}

/// Finds an argument's shape only when asked, since most calls need that of just one.
template <class Argument, class Value>
struct lazy_shape {
  Value* argument;

  /// For a range, that of the first buffer that has one.
  [[SPANCL_DETAIL_INLINE]] view_shape operator()() const {
    if constexpr (operand_rules<Argument>::is_range) {
      for (auto&& one : *argument) {
        const view_shape found = operand_rules<Argument>::inspector::shape_of(one);
        if (found != view_shape::flat) return found;
      }
    } else if constexpr (!std::is_same_v<Value, absent>) {
      return operand_rules<Argument>::inspector::shape_of(*argument);
    }
    return view_shape::flat;
  }
};

template <class In, class Out, class InFacts = absent, class OutFacts = absent,
          class InValue = absent, class OutValue = absent>
struct call_facts {
  InFacts in;
  OutFacts out;
  lazy_shape<In, InValue> in_shape;
  lazy_shape<Out, OutValue> out_shape;
};

/// A call's buffers. `from` and `to` are empty for an argument that is a range, or is absent.
template <class Facts>
struct inspection {
  input from;
  output to;
  Facts facts;
};

template <class Byte, class Argument, class Value>
[[SPANCL_DETAIL_INLINE]] inline block<Byte> elements_of(Value& argument) {
  if constexpr (std::is_same_v<Value, buffer_facts>) {
    return {const_cast<Byte*>(argument.elements.data), argument.elements.count};
  } else if constexpr (buffer<Argument>) {
    return block_of<Byte>(argument);
  } else {
    return {};
  }
}

/// What the ranks compare: the shape of the buffer that every rank has, and whose size they share.
template <class Facts>
[[SPANCL_DETAIL_INLINE]] inline view_shape shared_shape(operation kind, const Facts& facts) {
  using enum operation;
  if (is_any(kind, all_gather, gather, reduce)) return facts.in_shape();
  if (is_any(kind, reduce_scatter, scatter, broadcast)) return facts.out_shape();
  view_shape either = facts.in_shape();
  if (either == view_shape::flat) either = facts.out_shape();
  const bool is_uneven = is_pairwise(kind) || is_any(kind, all_gather_v, reduce_scatter_v);
  return is_uneven ? order_alone(either) : either;
}

/// Asks the traits of a call's buffers, once. The result points to them.
template <class In, class Out = absent, class InValue, class OutValue = absent>
[[SPANCL_DETAIL_INLINE]] inline auto inspect(InValue&& in, OutValue&& out = {}) {
  using in_value = std::remove_reference_t<InValue>;
  using out_value = std::remove_reference_t<OutValue>;
  if constexpr (is_settled_by_types<In, Out>) {
    return inspection<call_facts<In, Out, absent, absent, in_value, out_value>>{
        elements_of<const std::byte, In>(in),
        elements_of<std::byte, Out>(out),
        {{}, {}, {std::addressof(in)}, {std::addressof(out)}}};
  } else {
    auto of_input = facts_of<In>(in);
    auto of_output = facts_of<Out>(out);
    return inspection<
        call_facts<In, Out, decltype(of_input), decltype(of_output), in_value, out_value>>{
        elements_of<const std::byte, In>(of_input),
        elements_of<std::byte, Out>(of_output),
        {of_input, of_output, {std::addressof(in)}, {std::addressof(out)}}};
  }
}

/// What all buffers of one call must agree with.
struct buffer_terms {
  memory_space memory;
  int device = -1;
  dtype type = dtype::byte;
  element_order order = element_order::flat;  // of the first buffer that has one
};

[[SPANCL_DETAIL_INLINE]] inline fault value_fault(const buffer_facts& facts,
                                                  const buffer_terms& terms, element type,
                                                  bool is_written) {
  if (facts.unsupported != nullptr) return fault::unsupported;
  if (const fault found = buffer_fault(facts, terms.memory, is_written); found != fault::none) {
    return found;
  }
  if (order_fault(terms.order, facts.order) != fault::none) return fault::orders_differ;
  if (facts.space == memory_space::device && facts.device >= 0 && facts.device != terms.device) {
    return fault::other_device;
  }
  const bool is_empty = facts.elements.count == 0;
  if (facts.type != terms.type && !(facts.type == dtype::byte && is_empty)) {
    return fault::types_differ;
  }
  // A typed pointer promises this, and a GPU faults without it.
  const bool is_aligned = (address_of(facts.elements) & (bytes_in(type.type) - 1)) == 0;
  return is_aligned || is_empty ? fault::none : fault::misaligned;
}

/// What is wrong with a buffer, and what the message may quote.
struct buffer_complaint {
  fault found;
  buffer_name name;
  const char* unsupported;
  int device;
  int own_device;
  dtype type;
  dtype own_type;
};

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_buffer(communicator_state& state,
                                                                 const call& c,
                                                                 const buffer_complaint& about) {
  std::string cause =
      about.found == fault::unsupported ? about.unsupported : sentence_for(about.found);
  if (about.found == fault::other_device) {
    cause = concat("it is on device ", about.device, ", but the communicator is on device ",
                   about.own_device);
  } else if (about.found == fault::types_differ) {
    const auto name = [](dtype type) { return is_valid(type) ? to_string(type) : "no dtype"; };
    cause += concat(": it has ", name(about.type), ", but the call has ", name(about.own_type));
  } else if (about.found == fault::misaligned) {
    cause = concat("its address is not a multiple of ", bytes_in(c.type.type));
  }
  refuse_call(state, c, concat(about.name.text(), ": ", cause));
}

/// Checks the buffer that `facts` describes, or each one in the range that it points to.
template <class Argument, class Facts>
[[SPANCL_DETAIL_INLINE]] inline void require_buffers(communicator_state& state, const call& c,
                                                     buffer_terms& terms, buffer_name name,
                                                     bool is_written, const Facts& facts) {
  if constexpr (std::is_pointer_v<Facts>) {
    for (auto&& one : *facts) {
      ++name.index;
      require_buffers<Argument>(state, c, terms, name, is_written,
                                operand_rules<Argument>::inspector::of_value(one));
    }
  } else if constexpr (!std::is_same_v<Facts, absent>) {
    const fault found = value_fault(facts, terms, c.type, is_written);
    if (found != fault::none) [[unlikely]] {
      refuse_buffer(
          state, c.copy(),
          {found, name, facts.unsupported, facts.device, terms.device, facts.type, terms.type});
    }
    if (facts.order != element_order::flat) terms.order = facts.order;
  }
}

/// The first type that is not `byte`, which an empty `any_span` has.
template <class Argument, class Facts>
[[SPANCL_DETAIL_INLINE]] inline dtype type_among(const Facts& facts) {
  if constexpr (std::is_pointer_v<Facts>) {
    for (auto&& one : *facts) {
      const dtype type = operand_rules<Argument>::inspector::of_value(one).type;
      if (type != dtype::byte) return type;
    }
  } else if constexpr (!std::is_same_v<Facts, absent>) {
    return facts.type;
  }
  return dtype::byte;
}

template <class Backend>
[[SPANCL_DETAIL_INLINE]] inline buffer_terms terms_for(const Backend& b, dtype type) {
  buffer_terms terms{.memory = Backend::memory, .type = type};
  if constexpr (Backend::memory == memory_space::device) terms.device = b.state().device;
  return terms;
}

inline std::uint64_t require_factor(communicator_state& state, const call& c, long double factor,
                                    scalar type) {
  if (const auto lane = as_lane(factor, type)) return *lane;
  std::array<char, 32> text{};
  static_cast<void>(
      std::snprintf(text.data(), text.size(), is_integer(type) ? "%.20Lg" : "%Lg", factor));
  refuse_call(state, c,
              concat("the factor of premul_sum is ", text.data(), ", which ", name_of(type),
                     " cannot hold"));
}

/// Completes `c` with the element type and op, once the buffers' values have passed the rules that
/// their types left open. Keep the result in a variable that is not const: g++ 12 holds a const
/// struct in memory, at a cost to every call.
template <class Backend, class In, class Out, class... Rest, class Op = absent>
[[SPANCL_DETAIL_INLINE]] inline call call_for(const Backend& b,
                                              const call_facts<In, Out, Rest...>& facts, call c,
                                              const Op& op = {}, int index = -1) {
  using element_type = common_element_t<In, Out>;
  constexpr bool has_op = !std::is_same_v<Op, absent>;
  c.label = b.label();
  dtype type = dtype::byte;
  if constexpr (std::is_void_v<element_type>) {
    type = type_among<In>(facts.in);
    if (type == dtype::byte) type = type_among<Out>(facts.out);
    c.type = element_for(type);
  } else {
    type = find_dtype<element_type>();
    c.type = element_of<element_type>;
  }
  if constexpr (has_op) c.op = op_traits<Op>::erase(op);
  if constexpr (!is_settled_by_types<In, Out>) {
    buffer_terms terms = terms_for(b, type);
    // The calls along a dimension read their buffers as row-major tensors.
    if (is_any(c.kind, operation::all_gather_along, operation::reduce_scatter_along,
               operation::all_to_all_along)) {
      terms.order = element_order::row_major;
    }
    require_buffers<In>(b.state(), c, terms, {"input", index}, false, facts.in);
    require_buffers<Out>(b.state(), c, terms, {"output", index}, true, facts.out);
  }
  c.view = shared_shape(c.kind, facts);
  if constexpr (std::is_void_v<element_type> && has_op) {
    const fault found = reduction_fault(c.type.type, is_complex(type), op_traits<Op>::code,
                                        detail::op_fits(op, type));
    if (found != fault::none) [[unlikely]] {
      refuse(b.state(), c, to_string(type), ": ", sentence_for(found));
    }
  }
  if constexpr (requires { op_traits<Op>::has_host_factor; }) {
    c.op.host_factor = require_factor(b.state(), c.copy(), detail::value_of(op.factor()),
                                      Backend::factor_type(c.type.type));
  }
  return c;
}

template <class Buffer>
dtype dtype_in(Buffer& buffer) {
  return buffer_inspector<Buffer&>::of_value(buffer).type;
}

/// The same rules for the scratch buffer of a call along a dimension, whose input is `in`.
template <class In, class Scratch, class Backend>
void require_scratch(const Backend& b, const call& c, In& in, Scratch& scratch) {
  if constexpr (!is_settled_by_types<In, Scratch>) {
    buffer_terms terms = terms_for(b, detail::dtype_in(in));
    require_buffers<Scratch>(b.state(), c, terms, "scratch", true, facts_of<Scratch>(scratch));
  }
}

}  // namespace SPANCL_NAMESPACE::detail
