#pragma once

#include <spancl/core/detail/namespace.hpp>
#include <spancl/core/detail/requirements.hpp>

// A compiler goes on after #error, and would bury it. Only a missing file stops it.
#ifndef SPANCL_DETAIL_REQUIREMENTS_MET
#include "stopping here, for the reason above"
#endif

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
