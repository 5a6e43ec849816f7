#pragma once

// The inline namespace changes with the binary interface, so that two releases can share a process.
#define SPANCL_NAMESPACE spancl::inline v2

namespace spancl {
inline namespace v2 {}
namespace v1 = v2;  // NOLINT(misc-unused-alias-decls): programs of release 0.1 may spell it out
}  // namespace spancl
