#pragma once

#include <spancl/core/detail/macros.hpp>

#include <cstdint>
#include <string>

namespace SPANCL_NAMESPACE::detail {

/// What the ranks concluded when they compared their calls in checked mode.
struct verdict {
  /// From the mildest to the gravest.
  enum outcome : std::uint8_t {
    agreed,
    refused,        // the calls agree, but some rank's arguments are wrong
    mismatch,       // the calls differ
    late_mismatch,  // a transfer differs from its other end, which has been launched
    timeout,        // some rank never came
  };
  outcome result = agreed;
  std::string text;

  static void fields(auto& self, auto visit) { visit(self.result, self.text); }
};

}  // namespace SPANCL_NAMESPACE::detail
