#pragma once

// The config policy that is checked at compile time. Its settings are template arguments because
// `config` holds strings, which neither nvcc nor clang can make at compile time with libstdc++ 12.

#include <spancl/core/config.hpp>
#include <spancl/policies/detail/static_settings.hpp>

namespace SPANCL_NAMESPACE {

/// One field of a `static_config` and its value, as in `setting<&config::net_name, "IB">`.
template <auto Field, detail::setting_value Value>
struct setting : detail::bases::field_setting<Field, Value> {};

/// The config policy that gives every group one config, which is checked at compile time.
///
///     static_config<setting<&config::min_ctas, 2>, setting<&config::max_ctas, 8>> policy;
///
/// A value out of range, a field that is set twice, or `min_ctas` above `max_ctas` does not
/// compile. Whether NCCL is new enough for a field is checked when a communicator is made.
template <class... Settings>
using static_config = typename detail::checked_settings<Settings...>::type;

}  // namespace SPANCL_NAMESPACE
