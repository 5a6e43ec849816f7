// Races, which are reported on every seed, and correct programs, which never are.
#include "processes.hpp"
#include "two_ranks.hpp"

#include <malloc.h>
#include <sys/prctl.h>

#include <bitset>
#include <deque>
#include <random>

using namespace conformance;

namespace {

using words = std::vector<std::string>;
using source = std::source_location;

// Calls `judge` with the ending of each of `seeds` new processes, which run `body`.
template <class Body, class Judge>
void on_seeds(int seeds, const std::string& setting, const Body& body, const Judge& judge,
              source where) {
  if (!variable("CONFORMANCE_LINE").empty()) {
    if (variable("SCENARIO") == setting) in_new_process({}, body, "", where);
    return;
  }
  for (int seed = 0; seed < seeds; ++seed) {
    const ending end =
        rerun({"SPANCL_SIM_SEED=" + std::to_string(seed), "SCENARIO=" + setting}, where.line());
    INFO("line " << where.line() << ", seed " << seed << " printed: " << end.output);
    judge(end, seed);
  }
}

template <class Body>
void is_reported(const words& expected, const Body& body, source where = source::current()) {
  const auto judge = [&](const ending& end, int /*seed*/) {
    CHECK_FALSE(end.succeeded);
    for (const std::string& each : expected) {
      INFO(each);
      CHECK(end.output.find(each) != std::string::npos);
    }
  };
  on_seeds(8, "wrong", body, judge, where);
}

template <class Body>
void is_accepted(const Body& body, source where = source::current()) {
  on_seeds(4, "right", body, [](const ending& end, int) { CHECK(end.succeeded); }, where);
}

// `body` is told whether to make the wait.
template <class Body>
void needs_wait(words expected, const Body& body, source where = source::current()) {
  expected.emplace_back("race on ");
  is_reported(expected, [&] { body(false); }, where);
  is_accepted([&] { body(true); }, where);
}

void order(cudaStream_t first, cudaStream_t second) {
  const event done;
  ok(cudaEventRecord(done, first));
  ok(cudaStreamWaitEvent(second, done));
}

void clear(void* address, cudaStream_t on, std::size_t size = sizeof(int)) {
  ok(cudaMemsetAsync(address, 0, size, on));
}

void copy_int(int* to, const int* from, cudaStream_t on) {
  ok(cudaMemcpyAsync(to, from, sizeof(int), cudaMemcpyDefault, on));
}

// Long enough for all delays to pass. Time orders nothing.
void dawdle() { std::this_thread::sleep_for(std::chrono::milliseconds(3)); }

// A random program of fills, copies of columns and waits, on a matrix of several pages. Whether it
// has a race follows from its transitive closure, which knows nothing of clocks.
class random_program {
 public:
  explicit random_program(unsigned seed) : chance_(seed) {
    const bool may_race = seed % 2 == 1;
    while (steps_.size() < most_steps && !has_race_) {
      add(random_step(), may_race && steps_.size() > most_steps / 2);
    }
  }

  bool has_race() const { return has_race_; }

  void run() const {
    const stream blocking(cudaStreamDefault);
    const std::array<stream, 3> others;
    const std::array<cudaStream_t, streams> on{nullptr, blocking, others[0], others[1], others[2]};
    const buffer<> memory{ints(cells)};
    constexpr std::size_t pitch = columns * sizeof(int);
    for (const step& each : steps_) {
      const std::size_t size = each.width * sizeof(int);
      cudaStream_t mine = on.at(each.stream);
      if (each.what == verb::fill) clear(memory + each.to, mine, size);
      if (each.what == verb::copy) {
        ok(cudaMemcpy2DAsync(memory + each.to, pitch, memory + each.from, pitch, size, each.height,
                             cudaMemcpyDefault, mine));
      }
      if (each.what == verb::synchronize) ok(cudaStreamSynchronize(mine));
      if (each.what == verb::wait) order(on.at(each.other), mine);
    }
  }

 private:
  static constexpr std::size_t streams = 5;  // the legacy one, a blocking one, and others
  static constexpr std::size_t columns = 25;
  static constexpr std::size_t cells = 100 * columns;
  static constexpr std::size_t most_steps = 200;
  using step_set = std::bitset<most_steps>;
  using cell_set = std::bitset<cells>;

  enum class verb : std::uint8_t { fill, copy, synchronize, wait };
  struct step {
    verb what;
    std::size_t stream, other, to, from, width, height;
    cell_set reads, writes;
  };

  std::size_t pick(std::size_t limit) { return chance_() % limit; }

  step random_step() {
    const std::size_t kind = pick(40);
    const verb what = kind < 6    ? verb::fill
                      : kind < 26 ? verb::copy
                      : kind < 39 ? verb::wait
                                  : verb::synchronize;
    const bool copies = what == verb::copy;
    step next{what,
              pick(streams),
              pick(streams),
              pick(cells / 2),
              pick(cells / 2),
              1 + pick(copies ? 3 : 2 * columns),
              copies ? 1 + pick(48) : 1,
              {},
              {}};
    for (std::size_t row = 0; row < next.height && what <= verb::copy; ++row) {
      for (std::size_t cell = row * columns; cell < (row * columns) + next.width; ++cell) {
        next.writes.set(next.to + cell);
        next.reads.set(next.from + cell, copies);
      }
    }
    return next;
  }

  step_set before_next_on(std::size_t stream) const {
    return host_ | done_.at(stream) | (stream == 0 ? done_[1] : step_set()) |
           (stream == 1 ? done_[0] : step_set());
  }

  bool races(const step& next) const {
    const step_set before = before_next_on(next.stream);
    for (std::size_t index = 0; const step& old : steps_) {
      if (before[index++]) continue;
      if (((next.writes & (old.reads | old.writes)) | (next.reads & old.writes)).any()) return true;
    }
    return false;
  }

  void add(const step& next, bool may_race) {
    const bool is_race = races(next);
    if (is_race && !may_race) return;
    has_race_ = is_race;
    if (next.what == verb::synchronize) {
      host_ |= next.stream == 0 ? before_next_on(0) : done_.at(next.stream);
    } else {
      step_set awaited;
      if (next.what == verb::wait) awaited = done_.at(next.other) = before_next_on(next.other);
      done_.at(next.stream) = (before_next_on(next.stream) | awaited).set(steps_.size());
    }
    steps_.push_back(next);
  }

  std::mt19937 chance_;
  std::vector<step> steps_;
  std::array<step_set, streams> done_;
  step_set host_;
  bool has_race_ = false;
};

}  // namespace

TEST_CASE("a result that is read without a join is a race, and the report says all about it") {
  const words report{"race on bytes 0 to 3 of the allocation of 8 bytes at 0x",
                     "(cudaMalloc, device 0):\n"
                     "  written by ncclAllReduce, on stream 0x20 (id 1, device 0)\n"
                     "  read by a copy to the host, on stream 0x40 (id 5, device 0)\n"
                     "No wait orders them: call cudaEventRecord(event, 0x20) after the first, and "
                     "cudaStreamWaitEvent(0x40, event) before the second."};
  const auto reads_after = [](auto pause) {
    return [pause](bool waits) {
      two_ranks pair;
      const stream reader;
      pair.sum_both();
      pause();
      if (waits) order(pair.a.on, reader);
      pair.a.out.read(reader);
      ok(cudaDeviceSynchronize());
    };
  };
  needs_wait(report, reads_after([] {}));
  needs_wait(report, reads_after(dawdle));
}

TEST_CASE("writing what a collective on another stream reads is a race") {
  needs_wait({"read by ncclAllReduce", "written by a memset"}, [](bool waits) {
    two_ranks pair;
    const stream writer;
    pair.sum_both();
    if (waits) order(pair.a.on, writer);
    clear(pair.a.in, writer);
    ok(cudaDeviceSynchronize());
  });
}

TEST_CASE("an event that is recorded inside a group does not order its operations") {
  needs_wait({"ncclAllReduce", "a copy to the host"}, [](bool waits) {
    two_ranks pair;
    const stream reader;
    pair.both([&](side& each, int rank) {
      ok(sum(each.in, each.out, each.comm, each.on));
      if (rank == 0) order(each.on, reader);
    });
    if (waits) order(pair.a.on, reader);
    pair.a.out.read(reader);
    ok(cudaDeviceSynchronize());
  });
}

TEST_CASE("operations of one group that overlap are a race") {
  const auto exchange = [](int offset) {
    return [offset] {
      two_ranks pair;
      const buffer<> first{1, 2, 3, 4};
      ok(cudaSetDevice(1));
      const buffer<> second{5, 6, 7, 8};
      pair.both([&](side& each, int rank) {
        int* const data = rank == 0 ? first : second;
        ok(ncclSend(data, 2, ncclInt, 1 - rank, each.comm, each.on));
        ok(ncclRecv(data + offset, 2, ncclInt, 1 - rank, each.comm, each.on));
      });
      CHECK(first.read(pair.a.on) == ints{1, 2, 5, 6});
    };
  };
  const std::string both =
      "read by ncclSend to rank 1, on stream 0x20 (id 1, device 0)\n"
      "  written by ncclRecv from rank 1, on stream 0x20";
  is_reported({"race on bytes 0 to 7", both, "one NCCL group"}, exchange(0));
  is_reported({"race on bytes 4 to 7", both, "one NCCL group"}, exchange(1));
  is_accepted(exchange(2));
  is_reported({"race on", "written by ncclAllReduce", "read by ncclAllReduce"}, [] {
    two_ranks pair;
    pair.both([](side& each, int) {
      ok(sum(each.in, each.in, each.comm, each.on));
      ok(sum(each.in, each.out, each.comm, each.on));
    });
  });
}

TEST_CASE("what NCCL leaves alone in place may be read meanwhile") {
  is_accepted([] {
    two_ranks pair;
    const stream reader;
    const buffer<> seen{0};
    pair.both([](side& each, int rank) {
      ok(ncclAllGather(each.in + rank, each.in, 1, ncclInt, each.comm, each.on));
      ok(ncclBcast(each.out, 1, ncclInt, 0, each.comm, each.on));
      ok(ncclSend(each.out + 1, 1, ncclInt, rank, each.comm, each.on));
      ok(ncclRecv(each.out + 1, 1, ncclInt, rank, each.comm, each.on));
    });
    for (const int* each : {+pair.a.in, +pair.a.out, pair.a.out + 1}) copy_int(seen, each, reader);
    ok(cudaDeviceSynchronize());
  });
}

TEST_CASE("a communicator orders its own kernels, and not another's") {
  needs_wait({"written by ncclAllReduce", "read by ncclAllReduce"}, [](bool is_same) {
    two_ranks first;
    two_ranks second;
    first.sum_both();
    ok(ncclGroupStart());
    const two_ranks& used = is_same ? first : second;
    ok(sum(first.a.out, second.a.out, used.a.comm, second.a.on));
    ok(sum(second.b.in, second.b.out, used.b.comm, second.b.on));
    ok(ncclGroupEnd());
    ok(cudaDeviceSynchronize());
  });
}

TEST_CASE("a collective orders the ranks whose data it waits for") {
  needs_wait({"written by a memset", "read by a copy"}, [](bool is_from_writer) {
    two_ranks pair;
    clear(pair.b.out, pair.b.on);
    pair.both([&](side& each, int) {
      ok(ncclBcast(each.in, 1, ncclInt, is_from_writer ? 1 : 0, each.comm, each.on));
    });
    copy_int(pair.a.out, pair.b.out, pair.a.on);
    for (const side* each : {&pair.a, &pair.b}) ok(cudaStreamSynchronize(each->on));
  });
}

TEST_CASE("an answer from another process is ordered after what it answers") {
  needs_wait({"read by ncclSend to rank 1", "written by ncclRecv from rank 1"}, [](bool answers) {
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    const int rank = fork() == 0 ? 1 : 0;
    if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::array<ncclUniqueId, 2> ids{};
    if (rank == 0) ids = {new_id(), new_id()};
    REQUIRE((rank == 0 ? write(ends[1], &ids, sizeof ids) : read(ends[0], &ids, sizeof ids)) ==
            sizeof ids);
    const side out(rank);
    const side back(rank);
    std::array<ncclComm_t, 2> comms{};
    for (const std::size_t i : {0U, 1U}) ok(ncclCommInitRank(&comms.at(i), 2, ids.at(i), rank));
    if (rank == 0) {
      ok(ncclSend(out.in, 1, ncclInt, 1, comms[0], out.on));
      ok(ncclRecv(out.in, 1, ncclInt, 1, comms[1], back.on));
    } else {
      ok(ncclRecv(out.out, 1, ncclInt, 0, comms[0], out.on));
      ok(ncclSend(out.in, 1, ncclInt, 0, comms[1], answers ? out.on : back.on));
    }
    ok(cudaDeviceSynchronize());
    if (rank == 1) _exit(0);
  });
}

TEST_CASE("stream-ordered memory races with its free and with its allocation") {
  const auto freed_while = [](bool is_output) {
    return [is_output](bool waits) {
      two_ranks pair;
      const stream owner;
      int* scratch = nullptr;
      ok(cudaMallocAsync(&scratch, sizeof(int), owner));
      order(owner, pair.a.on);
      pair.both([&](side& each, int rank) {
        ok(sum(rank == 0 && !is_output ? scratch : +each.in,
               rank == 0 && is_output ? scratch : +each.out, each.comm, each.on));
      });
      if (waits) order(pair.a.on, owner);
      ok(cudaFreeAsync(scratch, owner));
      ok(cudaDeviceSynchronize());
    };
  };
  const std::string block = "(cudaMallocAsync, device 0)";
  needs_wait({"read by ncclAllReduce", "freed by cudaFreeAsync", block}, freed_while(false));
  needs_wait({"written by ncclAllReduce", "freed by cudaFreeAsync", block}, freed_while(true));
  needs_wait({"allocated by cudaMallocAsync", "written by a memset", block}, [](bool waits) {
    const stream owner;
    const stream user;
    int* scratch = nullptr;
    ok(cudaMallocAsync(&scratch, sizeof(int), owner));
    if (waits) order(owner, user);
    clear(scratch, user);
    ok(cudaDeviceSynchronize());
  });
  needs_wait({"freed by cudaFree, on the host", "cudaStreamSynchronize(0x20)"}, [](bool waits) {
    const stream owner;
    int* scratch = nullptr;
    ok(cudaMallocAsync(&scratch, sizeof(int), owner));
    clear(scratch, owner);
    if (waits) ok(cudaStreamSynchronize(owner));
    ok(cudaFree(scratch));
    ok(cudaDeviceSynchronize());
  });
}

TEST_CASE("a graph that is replayed after its memory was freed ends the process") {
  const auto replays_without = [](bool is_pinned) {
    return [is_pinned] {
      const stream on;
      int* pinned = nullptr;
      int* device = nullptr;
      ok(cudaMallocHost(&pinned, sizeof(int)));
      ok(cudaMalloc(&device, sizeof(int)));
      cudaGraphExec_t graph = captured(on, [&] { copy_int(device, pinned, on); });
      ok(cudaGraphLaunch(graph, on));
      ok(is_pinned ? cudaFreeHost(pinned) : cudaFree(device));
      ok(cudaMallocHost(&pinned, sizeof(int)));  // an allocator would give the same address
      ok(cudaMalloc(&device, sizeof(int)));
      ok(cudaGraphLaunch(graph, on));
      ok(cudaStreamSynchronize(on));
    };
  };
  is_reported({"freed or unallocated device memory"}, replays_without(false));
  is_reported({"freed or unallocated pinned or managed memory"}, replays_without(true));
}

TEST_CASE("a graph races with other streams, and its branches with each other") {
  const words outside{
      "captured on stream 0x20 (id 1, device 0), in a graph launched on stream 0x30",
      "cudaEventRecord(event, 0x30) after the first's cudaGraphLaunch"};
  needs_wait(outside, [](bool waits) {
    const stream origin;
    const stream launcher;
    const buffer<> data{1};
    ok(cudaGraphLaunch(captured(origin, [&] { clear(data, origin); }), launcher));
    if (waits) order(launcher, origin);
    data.read(origin);
  });
  needs_wait({"cudaStreamWaitEvent(0x30, event) before the second, in the capture"},
             [](bool waits) {
               const stream origin;
               const stream branch;
               const buffer<> data{1, 2};
               cudaGraphExec_t graph = captured(origin, [&] {
                 order(origin, branch);
                 clear(data, origin);
                 if (waits) order(origin, branch);
                 copy_int(data + 1, data, branch);
                 order(branch, origin);
               });
               for (cudaStream_t on : {+origin, +branch}) ok(cudaGraphLaunch(graph, on));
               ok(cudaDeviceSynchronize());
             });
}

TEST_CASE("every wait of the host orders work, even if that has already finished") {
  const auto ordered_by = [](auto wait) {
    return [wait] {
      const buffer<> data{1, 1};
      const stream first(cudaStreamDefault);
      const stream second;
      clear(data, first);
      dawdle();
      clear(data + 1, second);
      wait(first, second);
      clear(data, second);
      ok(cudaDeviceSynchronize());
    };
  };
  const auto until_ready = [](auto ask) {
    while (ask() == cudaErrorNotReady) std::this_thread::yield();
  };
  using on = cudaStream_t;
  is_reported({"race on"}, ordered_by([](on, on second) { ok(cudaStreamSynchronize(second)); }));
  is_accepted(ordered_by([](on, on) { ok(cudaDeviceSynchronize()); }));
  is_accepted(ordered_by([](on, on) { ok(cudaStreamSynchronize(cudaStreamLegacy)); }));
  is_accepted(ordered_by([](on, on second) { order(cudaStreamLegacy, second); }));
  is_accepted(ordered_by([](on, on) { buffer<>{1}; }));
  is_accepted(
      ordered_by([&](on first, on) { until_ready([&] { return cudaStreamQuery(first); }); }));
  is_accepted(ordered_by([](on first, on) { std::thread(cudaStreamSynchronize, first).join(); }));
  is_accepted(ordered_by([](on first, on) { gate(first).open(); }));
  is_accepted(ordered_by([&](on first, on) {
    const event done;
    ok(cudaEventRecord(done, first));
    until_ready([&] { return cudaEventQuery(done); });
  }));
  is_accepted(ordered_by([](on first, on second) {
    const event done;
    ok(cudaEventRecord(done, first));
    const auto wait = [&] { ok(cudaStreamWaitEvent(second, done, cudaEventWaitExternal)); };
    ok(cudaGraphLaunch(captured(second, wait), second));
  }));
}

TEST_CASE("a host function may hold work back until the host has waited") {
  is_accepted([] {
    const buffer<> data{1};
    const stream first;
    const stream second;
    gate held(second);
    clear(data, second);
    data.read(first);
    held.open();
  });
}

TEST_CASE("a plain copy between devices is ordered with all the work of both") {
  needs_wait({"a copy between device buffers", "a memset"}, [](bool is_plain) {
    const side from(0);
    const side to(1);
    clear(from.in, from.on);
    ok(is_plain ? cudaMemcpyPeer(to.in, 1, from.in, 0, sizeof(int))
                : cudaMemcpyPeerAsync(to.in, 1, from.in, 0, sizeof(int), to.on));
    CHECK(to.in.read(to.on) == ints{0, 1});
  });
}

TEST_CASE("a copy from pageable memory orders nothing, whatever its size") {
  needs_wait({"written by a copy to the device"}, [](bool waits) {
    const ints large(std::size_t{1} << 18U);
    const buffer<> data(large);
    const stream first;
    const stream second;
    ok(cudaMemcpyAsync(data, large.data(), data.bytes(), cudaMemcpyHostToDevice, first));
    if (waits) order(first, second);
    data.read(second);
  });
}

TEST_CASE("rows that interleave do not race") {
  needs_wait({"race on bytes 4 to 7"}, [](bool are_apart) {
    const buffer<> from(ints(4000, 1));
    const buffer<> to(ints(4000, 0));
    const stream first;
    const stream second;
    ok(cudaMemcpy2DAsync(to, 8, from, 8, are_apart ? 4 : 8, 2000, cudaMemcpyDefault, first));
    ok(cudaMemcpy2DAsync(to + 1, 8, from, 8, 4, 2000, cudaMemcpyDefault, second));
  });
}

TEST_CASE("work that nobody waits for is checked before the process ends") {
  const auto leave = [] {
    int* data = nullptr;
    ok(cudaMalloc(&data, sizeof(int)));
    for (const stream& each : std::array<stream, 2>()) clear(data, each);
  };
  is_reported({"race on"}, leave);
  is_reported({"race on"}, [&] {
    leave();
    std::abort();
  });
  in_new_process({"SPANCL_SIM_RACES=0"}, leave);
}

TEST_CASE("a random program is reported exactly if it has a race") {
  const auto run = [] {
    random_program(static_cast<unsigned>(std::stoi(variable("SPANCL_SIM_SEED")))).run();
  };
  int races = 0;
  const auto judge = [&](const ending& end, int seed) {
    const bool has_race = random_program(static_cast<unsigned>(seed)).has_race();
    races += has_race ? 1 : 0;
    CHECK(end.succeeded != has_race);
    CHECK((end.output.find("race on") != std::string::npos) == has_race);
  };
  on_seeds(60, "random", run, judge, source::current());
  if (variable("CONFORMANCE_LINE").empty()) CHECK(races >= 20);
}

TEST_CASE("a race is found among more unordered streams than a clock holds") {
  needs_wait({"race on bytes 2400 to 2403"}, [](bool waits) {
    const buffer<> data(ints(1000));
    const std::deque<stream> streams(1000);
    for (int i = 0; const stream& each : streams) clear(data + i++, each);
    dawdle();
    if (waits) order(streams[600], streams[601]);
    clear(data + 600, streams[601]);
  });
}

#if __GLIBC_PREREQ(2, 33)
TEST_CASE("a long run of short-lived streams and allocations takes no more and more memory") {
  in_new_process({}, [] {
    constexpr int rounds = 8000;
    const buffer<> data(ints(4 * rounds));
    const auto heap_after = [&](int first) {
      for (int round = first; round < first + rounds; ++round) {
        const stream brief;
        int* scratch = nullptr;
        ok(cudaMallocAsync(&scratch, sizeof(int), brief));
        copy_int(data + (2 * round), scratch, brief);
        ok(cudaFreeAsync(scratch, brief));
        if (round % 50 == 49) ok(cudaDeviceSynchronize());
      }
      return mallinfo2().uordblks;
    };
    const std::size_t before = heap_after(0);
    CHECK(heap_after(rounds) < before + (std::size_t{1} << 20U));
  });
}
#endif
