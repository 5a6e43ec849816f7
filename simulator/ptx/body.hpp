// Turns a function's text into instructions, by giving each of its names a place.
#pragma once

#include "ptx/module.hpp"

namespace sim::ptx {

/// A statement that is not simulated becomes an instruction that says so, if it is ever reached.
code decode_body(const ptx_module& home, const function& source);

}  // namespace sim::ptx
