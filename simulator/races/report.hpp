// The wording of a race.
#pragma once

#include "races/shadow.hpp"

namespace sim {

/// These end the process. They put the work in the order of the program's calls, so that a race
/// reads the same whichever piece ran first.
[[noreturn]] void report_race(race found);
[[noreturn]] void report_race_in_group(race found);

}  // namespace sim
