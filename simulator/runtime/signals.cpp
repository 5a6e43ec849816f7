#include "runtime/signals.hpp"

#include <array>
#include <utility>

namespace sim {
namespace {

struct signal_hook {
  void (*call)(const siginfo_t&);
  struct sigaction displaced;
};
std::array<signal_hook, NSIG> signal_hooks{};

// It steps aside, so that the signal comes again under the handler that it displaced. Should that
// one pass the signal back, the default action follows.
void on_fatal_signal(int signal, siginfo_t* details, void* /*context*/) {
  signal_hook& hook = signal_hooks.at(static_cast<std::size_t>(signal));
  hook.call(*details);
  const struct sigaction next = std::exchange(hook.displaced, {});
  sigaction(signal, &next, nullptr);
  if (details->si_code <= 0) (void)raise(signal);  // it was sent, while a fault repeats itself
}

}  // namespace

void hook_fatal_signal(int signal, void (*hook)(const siginfo_t&)) {
  struct sigaction current{};
  sigaction(signal, nullptr, &current);
  if (current.sa_sigaction == on_fatal_signal) return;
  signal_hooks.at(static_cast<std::size_t>(signal)) = {hook, current};
  struct sigaction mine{};
  mine.sa_sigaction = on_fatal_signal;
  mine.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(signal, &mine, nullptr);
}

}  // namespace sim
