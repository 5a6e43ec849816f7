#pragma once

// What the library needs of <algorithm>, <chrono> and <functional>: the classic algorithms,
// durations and clocks, std::function and the operator functors. With libstdc++, the rest of those
// headers (ranges, calendars, searchers) would cost half as much compile time again as nccl.h.

#include <string>

#if defined(__GLIBCXX__) && __has_include(<bits/chrono.h>) && __has_include(<bits/stl_algo.h>) && \
    __has_include(<bits/std_function.h>) && __has_include(<bits/stl_function.h>)
#include <bits/chrono.h>
#include <bits/std_function.h>
#include <bits/stl_algo.h>
#include <bits/stl_function.h>
#else
#include <algorithm>
#include <chrono>
#include <functional>
#endif
