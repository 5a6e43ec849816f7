#include "ptx/statement.hpp"

#include "ptx/warp.hpp"

#include <algorithm>

namespace sim::ptx {
namespace {

std::string_view feature_of(std::string_view text) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 10> features{{
      {"mma", "tensor cores"},
      {"matrix", "tensor cores"},
      {"tcgen05", "tensor cores"},
      {"tex.", "textures"},
      {"tld4", "textures"},
      {"suld", "surfaces"},
      {"sust", "surfaces"},
      {"cluster", "thread block clusters"},
      {"multimem", "multicast addresses"},
      {"%envreg", "cooperative launches"},
  }};
  for (const auto& [mark, feature] : features) {
    if (text.find(mark) != std::string_view::npos) return feature;
  }
  return "this instruction";
}

}  // namespace

void statement::add_modifier(std::string_view directive) {
  if (const auto named = type_named(directive)) {
    if (made.result.bits == 0) made.result = *named;
    made.source = *named;
  } else {
    modifiers_.push_back(directive);
  }
}

bool statement::is(std::string_view opcode) {
  tokens parts(opcode);
  if (parts.next() != name) return false;
  for (tokens wanted = parts; wanted.at_directive();) {
    if (std::ranges::count(modifiers_, wanted.next()) == 0) return false;
  }
  while (parts.at_directive()) take(parts.next());
  return true;
}

bool statement::take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

std::optional<unsigned> statement::take_one_of(std::initializer_list<std::string_view> choices) {
  for (unsigned index = 0; index < choices.size(); ++index) {
    if (take(std::data(choices)[index])) return index;
  }
  return std::nullopt;
}

void statement::take_hints() {
  while (
      take_one_of({".cta", ".cluster", ".gpu", ".sys", ".weak", ".relaxed", ".acquire", ".release",
                   ".acq_rel", ".nc", ".ca", ".cg", ".cs", ".lu", ".cv", ".wb", ".wt"})) {
  }
  std::erase_if(modifiers_, [](std::string_view each) {
    // A cache policy is an operand, which the decoders do not expect.
    return (each.starts_with(".L1::") || each.starts_with(".L2::")) && each != ".L2::cache_hint";
  });
}

instruction decode(statement parsed) {
  for (const auto decoder :
       {decode_memory, decode_control, decode_comparison, decode_conversion, decode_logic,
        decode_integer, decode_float, decode_warp_wide, decode_call, decode_async_copy}) {
    statement attempt = parsed;
    attempt.made.execute = decoder(attempt);
    if (attempt.made.execute != nullptr && !attempt.has_modifiers()) return attempt.made;
  }
  throw fault("not simulated");
}

instruction unsupported_instruction(const std::optional<operand>& guard) {
  instruction made;
  made.guard = guard;
  made.execute = [](warp& on, const instruction& reached, mask lanes) {
    on.fail(first_lane(lanes),
            "needs " + std::string(feature_of(reached.text)) + ", which the simulator lacks");
  };
  return made;
}

}  // namespace sim::ptx
