#include "races/races.hpp"

#include "races/report.hpp"
#include "races/shadow.hpp"
#include "runtime/process.hpp"
#include "runtime/signals.hpp"

#include <algorithm>
#include <cstdlib>

namespace sim {
namespace {

// The limits on memory and time. Passing one can hide a race, but never invents one.
constexpr std::uint64_t most_chains = 256;
constexpr std::uint64_t ticks_remembered = 65536;
constexpr std::chrono::milliseconds longest_exit{250};

// No clock covers it.
constexpr stamp never{0, UINT64_MAX};

// Chains belong to no stream: work continues any chain whose end it is ordered after. So a clock
// grows with how much is unordered at once, and not with how many streams there have ever been.
class chain_table {
 public:
  // Gives work whose clock is `past` its own stamp.
  stamp extend(vector_clock& past) {
    const std::size_t chosen = choose(past);
    ends_[chosen] = ++now_;
    const stamp added{first_ + chosen, now_};
    past.join(vector_clock({added}));
    return added;
  }

  [[nodiscard]] std::uint64_t now() const { return now_; }

 private:
  std::size_t choose(const vector_clock& past) {
    for (const stamp& known : past.stamps()) {
      const std::uint64_t index = known.chain - first_;
      if (index < ends_.size() && ends_[index] == known.tick) return index;
    }
    if (ends_.size() < most_chains) ends_.push_back(0);
    return static_cast<std::size_t>(std::ranges::min_element(ends_) - ends_.begin());
  }

  // Clocks travel with NCCL's messages, so each process numbers its chains apart.
  std::uint64_t first_ = unique_number() / most_chains * most_chains;
  std::vector<std::uint64_t> ends_;
  std::uint64_t now_ = 0;
};

struct detector {
  chain_table chains;
  shadow memory;
};

bool finds_races() {
  static const bool is_on = setting("SPANCL_SIM_RACES", 1, 0, 1) == 1;
  return is_on;
}

used_bytes whole_range(const void* address, std::size_t size, use how) {
  const auto begin = reinterpret_cast<std::uintptr_t>(address);
  return {begin, begin + size, how};
}

bool is_obsolete(const footprint& old) {
  const std::uint64_t now = immortal<detector>().chains.now();
  return old.by->time.tick < now - std::min(now, ticks_remembered) ||
         precedes_all_work(old.by->time);
}

// Records the running step's work, or else the host's.
void add_work(culprit who, const std::vector<used_bytes>& used) {
  if (used.empty()) return;
  auto& state = immortal<detector>();
  node* const running = running_node();
  vector_clock& past = running != nullptr ? running->past : host_past();
  who.place = running != nullptr ? running->place : placement{.serial = next_serial()};
  who.time = state.chains.extend(past);
  const shadow::predicate is_before = [&](const footprint& old) {
    // cudaFree needs all accesses to have ended, and allocating is none.
    return past.covers(old.by->time) || (running == nullptr && old.how == use::allocate);
  };
  const auto shared = std::make_shared<const culprit>(std::move(who));
  for (const used_bytes& each : used) {
    if (const auto found = state.memory.add(each, shared, is_before)) report_race(*found);
  }
  state.memory.prune(is_obsolete);
}

}  // namespace

void watch_for_races_at_exit() {
  static bool is_registered = false;
  if (!finds_races() || std::exchange(is_registered, true)) return;
  (void)std::atexit([] { let_work_end(longest_exit); });
  hook_fatal_signal(SIGABRT, [](const siginfo_t&) {
    if (!is_dying()) let_work_end(longest_exit);
  });
}

void record_accesses(const std::string& name, const std::vector<byte_range>& ranges) {
  if (finds_races()) add_work({name, {}}, packed(ranges));
}

void expect_allocation(const allocation& block, stream_name on) {
  if (!finds_races()) return;
  const culprit pending{"cudaMallocAsync", {.stream = on, .serial = next_serial()}, never};
  immortal<detector>().memory.add(whole_range(block.base, block.size, use::allocate),
                                  std::make_shared<const culprit>(pending),
                                  [](const footprint&) { return true; });
}

void record_allocation(const allocation& block) {
  if (block.from == origin::stream_ordered) forget_accesses(block.base, block.size);
  record_accesses("cudaMallocAsync", {{block.base, block.size, use::allocate}});
}

void record_free(const char* call, const allocation& block) {
  if (!finds_races()) return;
  const auto freed = std::make_shared<const allocation>(
      allocation{block.base, block.size, block.device, block.from});
  add_work({call, {}, {}, freed}, {whole_range(block.base, block.size, use::free)});
}

void forget_accesses(const void* address, std::size_t size) {
  const used_bytes all = whole_range(address, size, use::free);
  immortal<detector>().memory.erase(all.begin, all.end);
}

void check_group(const std::vector<grouped_operation>& operations) {
  if (!finds_races() || operations.size() < 2) return;
  shadow group;
  // With the writes in place first, one reader of a byte can stand for all.
  for (const use how : {use::write, use::read}) {
    for (std::uint64_t serial = 0; const grouped_operation& each : operations) {
      const placement place{.stream = each.on, .serial = ++serial};
      const auto mine = std::make_shared<const culprit>(culprit{each.name, place});
      const shadow::predicate is_harmless = [&](const footprint& old) {
        return old.by->place.serial == serial || old.how == use::read;
      };
      for (const used_bytes& bytes : packed(each.ranges)) {
        if (bytes.how != how) continue;
        if (const auto found = group.add(bytes, mine, is_harmless)) report_race_in_group(*found);
      }
    }
  }
}

}  // namespace sim
