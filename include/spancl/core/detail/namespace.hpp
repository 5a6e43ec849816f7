#pragma once

// The inline namespace changes with the binary interface, so that two releases can share a process.
#define SPANCL_NAMESPACE spancl::inline v3
