#pragma once

// An attribute for the fast path, which must be inlined whole for the optimiser to fold its checks.
// With no optimiser, inlining would only multiply the code that each call compiles to.
#ifdef __OPTIMIZE__
#define SPANCL_DETAIL_INLINE gnu::always_inline
#else
#define SPANCL_DETAIL_INLINE
#endif
