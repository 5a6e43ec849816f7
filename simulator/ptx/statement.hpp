// A parsed statement, on its way to being an instruction.
#pragma once

#include "ptx/instruction.hpp"

#include <initializer_list>

namespace sim::ptx {

/// A decoder takes the modifiers that it honours. One that is left over makes the statement
/// unsupported, so none is ignored by accident.
class statement {
 public:
  std::string_view name;
  instruction made;
  std::vector<std::size_t> widths;  // how many of `made.operands` each written operand is
  bool in_kernel = false;

  void add_modifier(std::string_view directive);

  /// Whether it is, say, "mul.hi". If so, those modifiers are taken.
  bool is(std::string_view opcode);

  /// Takes a modifier such as ".sat", if it is there.
  bool take(std::string_view modifier);

  /// Takes the first of these that is there, and says which it was.
  std::optional<unsigned> take_one_of(std::initializer_list<std::string_view> choices);

  /// Takes modifiers that change nothing here: scopes, orderings and hints for caches.
  void take_hints();

  /// `chosen`, if there are that many operands; otherwise null.
  [[nodiscard]] handler with_operands(std::size_t count, handler chosen) const {
    return made.operands.size() == count ? chosen : nullptr;
  }

  [[nodiscard]] bool has_modifiers() const { return !modifiers_.empty(); }

 private:
  std::vector<std::string_view> modifiers_;
};

/// Throws a fault if it is not simulated.
instruction decode(statement parsed);

instruction unsupported_instruction(const std::optional<operand>& guard);

inline void do_nothing(warp& /*on*/, const instruction& /*how*/, mask /*lanes*/) {}

// One for each file in instructions/. Each returns null for what is not its own.
handler decode_async_copy(statement& parsed);
handler decode_call(statement& parsed);
handler decode_comparison(statement& parsed);
handler decode_control(statement& parsed);
handler decode_conversion(statement& parsed);
handler decode_float(statement& parsed);
handler decode_integer(statement& parsed);
handler decode_logic(statement& parsed);
handler decode_memory(statement& parsed);
handler decode_warp_wide(statement& parsed);

/// Takes the operation of `atom`, `red`, `redux` or `setp`.
combiner take_combiner(statement& parsed);

/// The sum of two numbers of the instruction's floating-point type.
word float_sum(const instruction& how, word left, word right, word unused);

}  // namespace sim::ptx
