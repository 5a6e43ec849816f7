// Says why the host may not touch an address, before the segmentation fault takes its course.
#pragma once

namespace sim {

/// Puts the simulator's handler in front of the program's, unless it is there. Needs the lock.
void explain_host_faults();

}  // namespace sim
