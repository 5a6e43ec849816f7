#pragma once

// What the library needs of <algorithm>, <chrono>, <functional> and <memory>: the classic
// algorithms, durations and clocks, std::function, the operator functors and the smart pointers.
// With libstdc++, the rest of those
// headers (ranges, calendars, searchers) would cost half as much compile time again as nccl.h.

#include <string>

#if defined(__GLIBCXX__) && __has_include(<bits/chrono.h>) && __has_include(<bits/stl_algo.h>) && \
    __has_include(<bits/std_function.h>) && __has_include(<bits/stl_function.h>) && __has_include(<bits/shared_ptr.h>) && __has_include(<bits/unique_ptr.h>)
#include <bits/chrono.h>
#include <bits/shared_ptr.h>
#include <bits/std_function.h>
#include <bits/stl_algo.h>
#include <bits/stl_function.h>
#include <bits/unique_ptr.h>
#else
#include <algorithm>
#include <chrono>
#include <functional>
#include <memory>
#endif
