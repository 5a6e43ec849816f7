#pragma once

#include <spancl/core/detail/shared_object.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <functional>
#include <system_error>
#include <thread>
#include <utility>

namespace SPANCL_NAMESPACE::detail {

/// Throws `backend_error`, with the `errno`, if the system has no thread to spare.
inline std::thread start_thread(std::function<void()> work) {
  keep_this_code_loaded();
  try {
    return std::thread(std::move(work));
  } catch (const std::system_error& failure) {
    throw backend_error(concat("cannot start a thread: ", failure.what()), failure.code().value());
  }
}

}  // namespace SPANCL_NAMESPACE::detail
