#pragma once

// The only place that holds the version: Meson, CMake and the package recipes read it from here.

/// The release's major number: the 1 of 1.2.3.
#define SPANCL_VERSION_MAJOR 0
/// The release's minor number: the 2 of 1.2.3.
#define SPANCL_VERSION_MINOR 3
/// The release's patch number: the 3 of 1.2.3.
#define SPANCL_VERSION_PATCH 0

/// The release as one number that grows with it: 1.2.3 is 10203.
#define SPANCL_VERSION_CODE \
  ((SPANCL_VERSION_MAJOR * 10000) + (SPANCL_VERSION_MINOR * 100) + SPANCL_VERSION_PATCH)
