// Says why the host may not touch an address, before the segmentation fault takes its course.
#pragma once

namespace sim {

/// Worth repeating, since a test framework replaces signal handlers for each case.
void explain_host_faults();

}  // namespace sim
