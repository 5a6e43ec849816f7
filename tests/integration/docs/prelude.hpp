// What a code block in the documentation need not include. tools/checks/docs.py explains the rest.

#include <spancl/bootstrap/mpi.hpp>
#include <spancl/mpi.hpp>
#include <spancl/policies/yaml.hpp>
#include <spancl/spancl.hpp>

#include <array>
#include <chrono>
#include <complex>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <iostream>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

using namespace std::chrono_literals;
