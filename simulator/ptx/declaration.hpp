// The declaration of a variable, a parameter or registers.
#pragma once

#include "ptx/tokens.hpp"
#include "ptx/types.hpp"

#include <cstddef>

namespace sim::ptx {

struct declaration {
  std::string_view space;  // such as ".shared"
  type element;            // of no bits, if it is a type that is not simulated
  std::size_t alignment = 1;
  bool is_extern = false;
  std::string_view name;
  std::size_t size = 0;   // in bytes
  unsigned numbered = 0;  // the 5 of `%r<5>`

  /// Reads the directives and the first name.
  explicit declaration(tokens& text);

  /// Reads a name with its extents, which is all that follows a comma.
  void read_name(tokens& text);

  /// Puts it behind the `used` bytes of some memory, and returns its offset.
  std::size_t place(std::size_t& used) const;

 private:
  std::size_t vector_ = 1;
};

}  // namespace sim::ptx
