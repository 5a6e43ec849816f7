#pragma once

// What plugin.cpp offers. The programs that load it include nothing of spancl, so each copy of the
// plugin has only its own code, as a Python extension does.

#include <functional>
#include <string>

/// Calls on one backend's communicators, which any copy of the plugin may have made.
struct backend_calls {
  void* (*open)();
  void* (*split)(void* comm);
  void (*close)(void* comm);
  void (*grouped)(void* comm, const std::function<void()>& body);
  void* (*open_group)(void* comm);
  void (*launch_group)(void* batch);
  /// The sum of a 1 from each rank by `all_reduce_value`, or "argument_error".
  std::string (*count_ranks)(void* comm);
  /// These three take memory that both the host and the backend can use.
  void (*all_reduce)(void* comm, int* value);
  void (*send)(void* comm, const int* value, int peer);
  void (*recv)(void* comm, int* value, int peer);
  void (*synchronize)(void* comm);
  std::string (*history)(void* comm);
};

struct plugin_calls {
  backend_calls gpu;
  backend_calls host;
};

extern "C" [[gnu::visibility("default")]] const plugin_calls* calls_of_plugin();
