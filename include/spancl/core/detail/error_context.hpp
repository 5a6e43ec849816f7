#pragma once

#include <spancl/core/detail/call.hpp>
#include <spancl/core/detail/text.hpp>
#include <spancl/core/error.hpp>

#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE::detail {

/// Throws the exception that is being handled again, with `prefix` before its message if it is the
/// library's.
[[noreturn]] inline void rethrow_with(const std::string& prefix) {
  try {
    throw;
  } catch (const backend_error& failure) {
    throw backend_error(prefix + failure.what(), failure.code());
  } catch (const timeout_error& failure) {
    throw timeout_error(prefix + failure.what());
  } catch (const mismatch_error& failure) {
    throw mismatch_error(prefix + failure.what());
  } catch (const config_error& failure) {
    throw config_error(prefix + failure.what());
  } catch (const argument_error& failure) {
    throw argument_error(prefix + failure.what());
  }
}

/// Runs `action`, and puts `prefix` before the message of any error of the library's.
template <class Action>
decltype(auto) with_context(const std::string& prefix, Action action) {
  try {
    return action();
  } catch (const error&) {
    rethrow_with(prefix);
  }
}

/// `borrow of "world" at main.cu:12: `, for errors from before the ranks are known.
inline std::string opening_context(const call& c, std::string_view name) {
  return concat(name_of(c.kind), " of ", quote(name), " at ", c.where, ": ");
}

}  // namespace SPANCL_NAMESPACE::detail
