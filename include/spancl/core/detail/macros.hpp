#pragma once

// The inline namespace changes with the binary interface, so that two releases can share a process.
#define SPANCL_NAMESPACE spancl::inline v2

namespace spancl {
inline namespace v2 {}
namespace v1 = v2;  // NOLINT(misc-unused-alias-decls): programs of release 0.1 may spell it out
}  // namespace spancl

// An attribute for the fast path, which must be inlined whole for the optimiser to fold its checks.
// With no optimiser, inlining would only multiply the code that each call compiles to.
#ifdef __OPTIMIZE__
#define SPANCL_DETAIL_INLINE gnu::always_inline
#else
#define SPANCL_DETAIL_INLINE
#endif

// Marks a function that an .ipp defines: in every file by default, or once in <spancl/src.hpp>.
#ifdef SPANCL_SEPARATE_COMPILATION
#define SPANCL_DETAIL_ENTRY
#else
#define SPANCL_DETAIL_ENTRY inline
#endif
