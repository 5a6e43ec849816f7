#pragma once

// How the ranks that wait for one of them tell whether it is slow or lost.

#include <spancl/core/detail/stoppable_thread.hpp>
#include <spancl/core/store.hpp>

#include <chrono>
#include <string>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Changes a key once in each period, for as long as the result lives, and then erases it. Work
/// that ends within the first period costs the store nothing.
inline stoppable_thread start_heartbeat(store& shared, std::string key,
                                        std::chrono::milliseconds period) {
  return stoppable_thread([&shared, name = std::move(key), period](stoppable_thread& own) {
    try {
      int beats = 0;
      while (own.sleep_for(period)) shared.set(name, concat(++beats));
      if (beats != 0) shared.erase(name);
    } catch (...) {  // the owner meets the store's failure too
    }
  });
}

}  // namespace SPANCL_NAMESPACE::detail
