#pragma once

namespace spancl::inline v1::detail {

/// Marks what is a template only to save compile time: `template <class = deferred>`.
///
/// A compiler instantiates every container and algorithm that an inline function uses, whether or
/// not the function is ever called. For a template, it waits until a program does call it.
/// Passing the parameter on, as in `basic_job<Deferred>`, makes it wait with that class too.
struct deferred;

}  // namespace spancl::inline v1::detail
