// Code that was linked with CUDA's static runtime calls its own copy, and never the simulator.
#pragma once

namespace sim {

/// For a request to open the driver. If the code at `caller` is such a copy, this names the flag
/// that it lacks, and ends the process unless it is in a library, which the program may do without.
void notice_static_runtime(const void* caller);

}  // namespace sim
