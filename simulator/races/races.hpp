// Finds work that touches the same bytes with no order between it, whichever ran first.
//
// The scheduler gives every node a vector clock. Work says what it touches, and that is compared
// with what has touched those bytes before. A race ends the process. All of this needs the lock,
// and does nothing if SPANCL_SIM_RACES is 0.
#pragma once

#include "cuda/memory.hpp"
#include "runtime/scheduler.hpp"

#include <string>

namespace sim {

/// Two uses of a byte race unless both read or both are atomic.
enum class use : std::uint8_t { read, atomic, write, allocate, free };

/// Bytes, by the address that the program sees.
struct byte_range {
  const void* address;
  std::size_t size;
  use how;
};

/// Lets unfinished work run when the program exits or aborts. It may be the other half of a race,
/// and so the cause of a failed assertion.
void watch_for_races_at_exit();

/// Says, from inside a step, what the running work touches. Ranges may overlap and come in any
/// order. Call it before treating freed memory as a fault, since the free may be a race.
void record_accesses(const std::string& name, const std::vector<byte_range>& ranges);

/// Says that `block` is unusable until `record_allocation`, which a step on `on` will call.
void expect_allocation(const allocation& block, stream_name on);
void record_allocation(const allocation& block);

/// Says that `call` frees `block`: in the running step, or else on the host.
void record_free(const char* call, const allocation& block);

/// For an address that is about to mean other memory.
void forget_accesses(const void* address, std::size_t size);

/// One of the operations that an NCCL group runs in no order.
struct grouped_operation {
  std::string name;
  stream_name on;
  std::vector<byte_range> ranges;
};

void check_group(const std::vector<grouped_operation>& operations);

}  // namespace sim
