// A last word before a fatal signal takes the course that the program has set for it.
#pragma once

#include <csignal>

namespace sim {

/// Puts `hook` in front of the signal's present handler, unless it is there. Needs the lock.
void hook_fatal_signal(int signal, void (*hook)(const siginfo_t&));

}  // namespace sim
