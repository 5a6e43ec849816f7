#pragma once

// Every collective, for any backend.

// First, since the compiler prints this header's chain of includes before every refused call.
#include <spancl/core/detail/faults.hpp>

// The rest.
#include <spancl/collectives/all_gather.hpp>
#include <spancl/collectives/all_gather_v.hpp>
#include <spancl/collectives/all_gather_value.hpp>
#include <spancl/collectives/all_reduce.hpp>
#include <spancl/collectives/all_reduce_value.hpp>
#include <spancl/collectives/all_to_all.hpp>
#include <spancl/collectives/along.hpp>
#include <spancl/collectives/barrier.hpp>
#include <spancl/collectives/broadcast.hpp>
#include <spancl/collectives/broadcast_value.hpp>
#include <spancl/collectives/concepts.hpp>
#include <spancl/collectives/dispatch.hpp>
#include <spancl/collectives/exchange_counts.hpp>
#include <spancl/collectives/exchange_layout.hpp>
#include <spancl/collectives/exchange_layouts.hpp>
#include <spancl/collectives/exchange_routing.hpp>
#include <spancl/collectives/gather.hpp>
#include <spancl/collectives/grouped.hpp>
#include <spancl/collectives/reduce.hpp>
#include <spancl/collectives/reduce_scatter.hpp>
#include <spancl/collectives/reduce_scatter_v.hpp>
#include <spancl/collectives/scatter.hpp>
#include <spancl/collectives/send_recv.hpp>
#include <spancl/collectives/supports.hpp>
#include <spancl/core/any_span.hpp>
