#include "ptx/declaration.hpp"

#include <algorithm>

namespace sim::ptx {

declaration::declaration(tokens& text) {
  for (bool of_pointee = false; text.at_directive();) {
    const std::string_view directive = text.next();
    if (const auto named = type_named(directive)) {
      element = *named;
    } else if (directive == ".align") {
      const std::size_t asked = text.integer();
      if (!of_pointee) alignment = asked;
    } else if (directive == ".ptr") {
      of_pointee = true;
    } else if (directive == ".attribute") {
      text.skip_past(")");
    } else if (directive == ".v2" || directive == ".v4") {
      vector_ = directive == ".v2" ? 2 : 4;
    } else if (directive == ".extern") {
      is_extern = true;
    } else if (space.empty() && directive != ".visible" && directive != ".weak" &&
               directive != ".common") {
      space = directive;
    }
  }
  alignment = std::max(alignment, vector_ * element.bytes());
  read_name(text);
}

void declaration::read_name(tokens& text) {
  name = text.next();
  size = vector_ * element.bytes();
  numbered = 0;
  if (text.take("<")) {
    numbered = static_cast<unsigned>(text.integer());
    text.expect(">");
  }
  while (text.take("[")) {
    size *= text.at_number() ? text.integer() : 0;
    text.expect("]");
  }
}

std::size_t declaration::place(std::size_t& used) const {
  const std::size_t offset = (used + alignment - 1) / alignment * alignment;
  used = offset + size;
  return offset;
}

}  // namespace sim::ptx
