#include "races/report.hpp"

#include "runtime/process.hpp"

#include <cuda_runtime_api.h>

namespace sim {
namespace {

// As the program would pass it.
std::string argument_for(const stream_name& named) {
  if (named.handle == cudaStreamLegacy) return "cudaStreamLegacy";
  return named.handle == cudaStreamPerThread ? "cudaStreamPerThread" : hex(named.handle);
}

std::string text_of(const stream_name& named) {
  std::string kind = "stream " + hex(named.handle);
  if (named.handle == cudaStreamLegacy) kind = "the default stream";
  if (named.handle == cudaStreamPerThread) kind = "a thread's default stream";
  return kind + " (id " + std::to_string(named.id) + ", device " + std::to_string(named.device) +
         ")";
}

std::string text_of(const placement& place) {
  if (!place.stream) return "on the host";
  if (!place.captured_on) return "on " + text_of(place.stream);
  return "captured on " + text_of(place.captured_on) + ", in a graph launched on " +
         text_of(place.stream);
}

const char* verb_for(use how) {
  switch (how) {
    case use::read: return "read";
    case use::atomic: return "updated atomically";
    case use::write: return "written";
    case use::allocate: return "allocated";
    default: return "freed";
  }
}

std::string text_of(const footprint& used) {
  return std::string(verb_for(used.how)) + " by " + used.by->name + ", " + text_of(used.by->place);
}

std::string bytes_of(const race& found) {
  const auto* const address = reinterpret_cast<const char*>(found.begin);
  const allocation* block = find_allocation(address);
  for (const footprint* each : {&found.first, &found.second}) {
    if (each->by->freed) block = each->by->freed.get();
  }
  if (block == nullptr) return "the freed memory at " + hex(address);
  const auto offset = static_cast<std::size_t>(address - block->base);
  return "bytes " + std::to_string(offset) + " to " +
         std::to_string(offset + (found.end - found.begin) - 1) + " of " + describe(*block);
}

std::string wait_between(const culprit& first, const culprit& second) {
  if (!second.place.stream) {
    return "call cudaStreamSynchronize(" + argument_for(first.place.stream) + ") before " +
           second.name;
  }
  // Work on one stream is unordered only as branches of one graph.
  const bool within_graph = first.place.stream.id == second.place.stream.id;
  const auto stream_of = [&](const culprit& each) {
    return argument_for(within_graph ? each.place.captured_on : each.place.stream);
  };
  const auto call_of = [&](const culprit& each, const char* which) {
    return which + std::string(each.place.captured_on && !within_graph ? "'s cudaGraphLaunch" : "");
  };
  return "call cudaEventRecord(event, " + stream_of(first) + ") after " +
         call_of(first, "the first") + ", and cudaStreamWaitEvent(" + stream_of(second) +
         ", event) before " + call_of(second, "the second") +
         (within_graph ? ", in the capture" : "");
}

void sort_by_call(race& found) {
  if (found.second.by->place.serial < found.first.by->place.serial) {
    std::swap(found.first, found.second);
  }
}

[[noreturn]] void die_of(const race& found, const std::string& advice) {
  die("race on " + bytes_of(found) + ":\n  " + text_of(found.first) + "\n  " +
      text_of(found.second) + "\n" + advice + ". SPANCL_SIM_RACES=0 turns this check off.");
}

}  // namespace

void report_race(race found) {
  sort_by_call(found);
  die_of(found, "No wait orders them: " + wait_between(*found.first.by, *found.second.by));
}

void report_race_in_group(race found) {
  sort_by_call(found);
  die_of(found,
         "The operations of one NCCL group run in no order, and no wait can give them one: use "
         "separate buffers, or call ncclGroupEnd between them");
}

}  // namespace sim
