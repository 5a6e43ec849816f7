// Makes an instruction of a function on one thread's values.
#pragma once

#include "ptx/statement.hpp"
#include "ptx/warp.hpp"

#include <type_traits>
#include <utility>

namespace sim::ptx {

/// How many words follow the instruction in a call of `Function`.
template <class Function, class... Words>
constexpr std::size_t arity() {
  if constexpr (std::is_invocable_v<Function, const instruction&, Words...>) {
    return sizeof...(Words);
  } else {
    return arity<Function, word, Words...>();
  }
}

/// Applies `function` to the values, or to both halves of them if the type is a pair.
template <class Function, class... Words>
word on_elements(const Function& function, const instruction& how, Words... values) {
  const unsigned bits = how.result.bits;
  word result = 0;
  for (unsigned shift = 0; shift < 8 * how.result.bytes(); shift += bits) {
    result |= (function(how, values >> shift...) & low_bits(bits)) << shift;
  }
  return result;
}

template <class Function, std::size_t... Input>
[[gnu::flatten]] void run_lanewise(warp& on, const instruction& how, mask lanes) {
  word* const out = on[how.operands[0]];
  const std::array<const word*, sizeof...(Input)> in{on[how.operands[Input + 1]]...};
  for_lanes(lanes, [&](unsigned lane) { out[lane] = Function()(how, in[Input][lane]...); });
}

/// The handler that sets the first operand to a function, without captures, of the others.
template <class Function>
handler lanewise(const statement& parsed, Function /*function*/) {
  return [&]<std::size_t... Input>(std::index_sequence<Input...>) {
    return parsed.with_operands(sizeof...(Input) + 1, run_lanewise<Function, Input...>);
  }(std::make_index_sequence<arity<Function>()>());
}

/// The same for an instruction that also takes pairs.
template <class Function>
handler elementwise(const statement& parsed, Function function) {
  if (!parsed.made.result.is_pair) return lanewise(parsed, function);
  return [&]<std::size_t... Input>(std::index_sequence<Input...>) {
    return lanewise(parsed, [](const instruction& how, decltype(word{Input})... values) {
      return on_elements(Function(), how, values...);
    });
  }(std::make_index_sequence<arity<Function>()>());
}

}  // namespace sim::ptx
