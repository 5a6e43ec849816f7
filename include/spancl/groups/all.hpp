#pragma once

// Every way to make a communicator from another, for any backend.

#include <spancl/groups/communicator_cache.hpp>
#include <spancl/groups/new_group.hpp>
#include <spancl/groups/split.hpp>
