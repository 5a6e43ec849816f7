// Runs a launch: its blocks in order, and a block's warps in turns.
#pragma once

#include "ptx/module.hpp"

namespace sim::ptx {

outcome run_grid(ptx_module& home, const code& entry, const launch& shape,
                 const region_finder& find);

}  // namespace sim::ptx
