// Waits that cannot end, and what follows them. Each case runs its jobs at once, as they mostly
// wait. Those tagged [stopping] also run in non-blocking mode and on older versions of NCCL.

#include "ranks.hpp"
#include "watched_store.hpp"

#include <dlfcn.h>

#include <span>
#include <stdexcept>
#include <string_view>

using namespace test;
using spancl::argument_error;
using spancl::backend_error;
using spancl::timeout_error;
using comm_ref = spancl::communicator_ref;

namespace {

/// A job of its own, for `at_once`.
action job(int size, std::function<void(const seat&)> body,
           std::shared_ptr<spancl::store> store = std::make_shared<spancl::memory_store>()) {
  return [=] { on_threads(size, body, store); };
}

/// Runs `call` on all ranks but `absent`, which stays alive until they are done.
void without(int absent, const seat& me, const action& call) {
  me.meet();
  if (me.rank != absent) call();
  me.meet();
}

/// Requires that a sum times out. Its buffer is freed afterwards, which a stuck kernel would block.
void expect_stuck_sum(comm_ref comm, const texts& parts, site place = site()) {
  ints data = filled(2, 1);
  all_reduce(comm, data, spancl::sum, place.where);
  const std::string text = expect_error<timeout_error>([&] { comm.synchronize(); }, parts, place);
  expect_parts(text, {"all_reduce of 2 int32 with sum at " + place.text()});
  expect(comm.failed());
}

void expect_failed_for_good(comm_ref comm, const std::string& cause) {
  const std::span<int> data;  // freeing a buffer would wait for a borrowed handle's kernel
  for (const action& call : std::vector<action>{
           [&] { all_reduce(comm, data, spancl::sum); },
           [&] { send(comm, data, comm.rank() == 0 ? 1 : 0); }, [&] { comm.synchronize(); },
           [&] { barrier(comm); }, [&] { grouped(comm, [] {}); },
           [&] { static_cast<void>(split(comm, 0, 0)); },
           [&] { static_cast<void>(new_group(comm, {comm.rank()})); }}) {
    expect_error<backend_error>(call, {"failed earlier", cause});
  }
}

bool can_revoke() {
  int version = 0;
  return ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 28, 7) &&
         NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7);
}

/// A config policy with which one rank drops out of making a communicator, after the ranks have
/// met. It marks that rank for the two functions below, by a field in which ranks may differ.
struct spoiler {
  static constexpr int mark = 7;

  bool is_guilty;

  [[nodiscard]] spancl::config for_group(std::string_view name) const {
    return is_guilty && name != "world" ? spancl::config{.cga_cluster_size = mark}
                                        : spancl::config{};
  }
};

/// Holds up NCCL's making of the communicator that `marked` gives this thread's rank.
struct gate {
  static constexpr int mark = 6;
  static inline std::atomic<bool> is_reached = false;
  static inline std::atomic<bool> is_open = false;

  static spancl::config_table marked() { return {{"group", {.cga_cluster_size = mark}}}; }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config != nullptr && config->cgaClusterSize == spoiler::mark) return ncclInvalidUsage;
  if (config != nullptr && config->cgaClusterSize == gate::mark) {
    gate::is_reached = true;
    gate::is_reached.notify_all();
    gate::is_open.wait(false);
  }
  return reinterpret_cast<decltype(&ncclCommInitRankConfig)>(::dlsym(RTLD_NEXT, __func__))(
      made, size, id, rank, config);
}

ncclResult_t ncclCommSplit(ncclComm_t from, int color, int key, ncclComm_t* made,
                           ncclConfig_t* config) {
  if (config != nullptr && config->cgaClusterSize == spoiler::mark)
    throw std::runtime_error("dropped out");
  return reinterpret_cast<decltype(&ncclCommSplit)>(::dlsym(RTLD_NEXT, __func__))(from, color, key,
                                                                                  made, config);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

TEST_CASE("an abort while NCCL makes a group is no hang, and a member that waits hears of it") {
  for (const spancl::on_hang mode : {spancl::on_hang::terminate, spancl::on_hang::report}) {
    gate::is_reached = gate::is_open = false;
    on_threads(2, [mode](const seat& me) {
      const auto world = spancl::connect(me, me.store, {.on_hang = mode}, nullptr,
                                         me.rank == 0 ? gate::marked() : spancl::config_table{});
      if (me.rank == 1) {
        const auto group = new_group(world, {0, 1});
        if (mode == spancl::on_hang::report)
          expect_error<timeout_error>([&] { barrier(group); }, {"rank 0", "it was aborted"});
        group.abort();
        return me.meet();
      }
      const std::jthread watchdog([&] {
        gate::is_reached.wait(false);
        world.abort();
      });
      expect_error<backend_error>([&] { (void)new_group(world, {0, 1}); }, {"it was aborted"});
      gate::is_open = true;
      gate::is_open.notify_all();
      me.meet();
    });
  }
}

TEST_CASE("a timeout names the pending call and the rank that is late", "[stopping]") {
  const auto late = [](const seat& me) {
    const auto comm = me.connect(impatient());
    for (int call = 1; call < 17; ++call) expect_working(comm);
    without(1, me, [&] {
      expect_stuck_sum(comm,
                       {"timed out after", "pending: call 17", "rank 1 did not reach call 17"});
      expect_failed_for_good(comm, "rank 1 did not reach call 17");
    });
  };
  const auto left = [](const seat& me) {
    auto comm = me.connect(impatient());
    expect_working(comm);
    if (me.rank == 2) comm.close();
    without(2, me, [&] {
      expect_stuck_sum(comm, {"rank 2 did not reach call 2", "and closed the communicator"});
    });
  };
  const auto gone_before_late = [](const seat& me) {
    auto comm = me.connect(impatient());
    expect_working(comm);
    if (me.rank == 2) comm.close();
    me.meet();
    if (me.rank == 0) {
      expect_stuck_sum(comm, {"\nglobal rank 2 did not reach", "\n  global rank 1 did not reach"});
    }
    me.meet();
  };
  const auto on_another_stream = [](const seat& me) {
    const auto comm = me.connect(impatient());
    expect_working(comm);
    without(1, me, [&] {
      ints data = filled(2, 1);
      cudaStream_t stream = nullptr;
      expect(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
      all_reduce(comm.on(stream), data, spancl::sum);
      comm.synchronize();
      expect_error<timeout_error>([&] { comm.on(stream).synchronize(); }, {": call 2, all_reduce"});
      expect(cudaStreamDestroy(stream) == cudaSuccess);
    });
  };
  const auto in_checked_mode = [](const seat& me) {
    const auto comm = me.connect(impatient(true));
    without(1, me, [&] {
      const int root = me.rank == 0 ? 0 : 9;
      ints data = filled(2, 1);
      expect_error<timeout_error>([&] { broadcast(comm, data, root); },
                                  {"pending: call 1, broadcast", "rank 1 did not reach call 1",
                                   root == 9 ? "this rank refused it: root is 9" : "checked mode"});
      expect(comm.failed());
    });
  };
  const auto at_the_end_of_a_group = [](const seat& me) {
    const auto comm = me.connect(impatient());
    const auto careful =
        me.connect({.name = "tp", .timeout = impatient().timeout, .checked = true});
    expect_working(comm);
    without(1, me, [&] {
      ints data = filled(2, 1);  // freeing it needs the first sum to be stopped
      all_reduce(comm, data, spancl::sum);
      const action both = [&] {
        broadcast(comm, data, 0);
        broadcast(careful, data, 0);
      };
      expect_error<timeout_error>([&] { grouped(comm, both); }, {"rank 1 did not reach call 1"});
      expect_failed_for_good(comm, "rank 1 did not reach call 1");
    });
  };
  at_once({job(3, late), job(3, left), job(3, gone_before_late), job(2, on_another_stream),
           job(3, in_checked_mode), job(2, at_the_end_of_a_group)});
}

TEST_CASE("unchecked, a timeout names the calls that differ") {
  const auto odd_one_out = [](const seat& me) {
    const auto comm = me.connect(impatient());
    warm_up(comm, {8});
    for (int call = 2; call < 5; ++call) expect_working(comm);
    ints in = filled(me.rank == 2 ? 20000 : 2, 1);  // with like sizes some ranks would finish
    ints out(80000);
    const site reducing;
    const site gathering;
    me.rank == 2 ? all_gather(comm, in, out, gathering.where)
                 : all_reduce(comm, in, spancl::sum, reducing.where);
    me.meet();
    expect_error<spancl::mismatch_error>(
        [&] { comm.synchronize(); },
        {"disagree about call 5",
         "ranks 0, 1, 3 called all_reduce of 2 int32 with sum at " + reducing.text(),
         "rank 2 called all_gather of 20000 int32 at " + gathering.text()});
  };
  const auto two_roots = [](const seat& me) {
    const auto comm = me.connect(impatient());
    ints data = filled(2, 1);
    broadcast(comm, data, 1 - me.rank);
    expect_error<spancl::mismatch_error>([&] { comm.synchronize(); },
                                         {"disagree about call 1", "from root 0", "from root 1"});
  };
  const auto two_receivers = [](const seat& me) {
    const auto comm = me.connect(impatient());
    warm_up(comm, {8}, {1 - me.rank});
    ints data(2);
    recv(comm, data, 1 - me.rank);
    me.meet();
    expect_error<timeout_error>(
        [&] { comm.synchronize(); },
        {"pending: recv", "rank 0 did not make the send for recv 1 of global rank 1",
         "rank 1 did not make the send for recv 1 of global rank 0"});
  };
  const auto dropped_group = [](const seat& me) {
    const auto comm = me.connect(impatient());
    expect_working(comm);
    ints data = filled(2, 1);
    const action spoilt = [&] {
      all_reduce(comm, data, spancl::sum);
      broadcast(comm, data, 9);
    };
    if (me.rank == 1) expect_error<argument_error>([&] { grouped(comm, spoilt); }, {"root is 9"});
    without(1, me, [&] { expect_stuck_sum(comm, {"rank 1 had failed (a group that held"}); });
  };
  at_once({job(4, odd_one_out), job(2, dropped_group), job(2, two_roots), job(2, two_receivers)});
}

TEST_CASE("a timeout does not take a full store, or a slow inquiry, for a store that is gone") {
  const auto job_with = [](std::atomic<bool> watched_store::* fault, const char* expected) {
    return [=] {
      const auto store = std::make_shared<watched_store>();
      const auto body = [&](const seat& me) {
        const auto comm = me.connect(impatient());
        expect_working(comm);
        without(1, me, [&] {
          (*store).*fault = true;
          expect_stuck_sum(comm, {expected});
          (*store).*fault = false;
          ((*store).*fault).notify_all();
        });
      };
      on_threads(2, body, store);
    };
  };
  at_once({job_with(&watched_store::is_full, "the store is full"),
           job_with(&watched_store::holds_up_batches, "compares their answers is slow")});
}

TEST_CASE("a timeout says what it can with a dead store, no store or a borrowed handle") {
  const auto doomed = std::make_shared<watched_store>();
  const auto dead_store = [&](const seat& me) {
    const auto comm = me.connect(impatient());
    expect_working(comm);
    without(1, me, [&] {
      doomed->is_dead = true;
      expect_stuck_sum(comm, {"pending: call 2", "the store is gone", "connection reset"});
    });
  };
  const auto no_store = [](const seat& me) {
    const auto comm = me.connect_without_store(impatient());
    expect_working(comm);
    without(1, me, [&] { expect_stuck_sum(comm, {"pending: call 2", "without a store"}); });
  };
  const auto borrowed = [](const seat& me) {
    ncclComm_t handle = me.raw_handle();
    ints data = filled(2, 1);
    {
      const auto comm = spancl::borrow(handle, nullptr, me.store, impatient());
      expect_working(comm);
      without(1, me, [&] {
        all_reduce(comm, data, spancl::sum);
        expect_error<timeout_error>([&] { comm.synchronize(); }, {"rank 1 did not reach call 2"});
        expect_failed_for_good(comm, "timed out");
      });
    }
    // It was only marked, so the late rank can still complete the sum.
    if (me.rank == 1) {
      expect(ncclAllReduce(data.data(), data.data(), 2, ncclInt, ncclSum, handle, nullptr) ==
             ncclSuccess);
    }
    expect(data.to_host() == std::vector{2, 2});
    expect(ncclCommDestroy(handle) == ncclSuccess);
  };
  at_once({job(2, dead_store, doomed), job(2, no_store), job(2, borrowed)});
}

TEST_CASE("explaining a timeout costs a few requests per rank") {
  std::vector<action> jobs;
  for (const int size : {4, 32}) {
    const auto store = std::make_shared<watched_store>();
    const auto body = [=](const seat& me) {
      // The watchdog would add inquiries of its own to a slow run.
      const auto comm = me.connect({.timeout = impatient().timeout, .watch = spancl::watch::off});
      expect_working(comm);
      me.meet();
      const int before = store->requests;
      without(1, me, [&] { expect_stuck_sum(comm, {"rank 1 did not reach call 2"}); });
      const int requests = store->requests - before;
      // An inquiry takes about ten for each rank. If the ranks give up far apart, there are
      // several.
      expect(requests >= size && requests <= (32 * size) + 16, std::to_string(requests));
      me.meet();
    };
    jobs.push_back(job(size, body, store));
  }
  at_once(jobs);
}

TEST_CASE("every blocking form has a deadline, even as the very first call", "[stopping]") {
  const std::vector<std::pair<std::string, void (*)(comm_ref)>> forms{
      {"barrier", [](comm_ref c) { barrier(c); }},
      {"all_reduce_value", [](comm_ref c) { (void)all_reduce_value(c, 1, spancl::sum); }},
      {"exchange_layout", [](comm_ref c) { (void)exchange_layout(c, 1); }},
      {"exchange_layout", [](comm_ref c) { (void)exchange_layout(c, spancl::layout{1, 2}); }},
      {"exchange_layout", [](comm_ref c) { (void)all_gather_v(c, std::span<const int>()); }},
      {"split", [](comm_ref c) { (void)split(c, 0, 0); }},
      {"warm_up", [](comm_ref c) { warm_up(c, {8}); }},
      {"barrier", [](comm_ref c) { barrier(c.on(cudaStreamPerThread)); }}};
  const char* blocking = std::getenv("NCCL_COMM_BLOCKING");
  const std::size_t usable = forms.size() - (blocking != nullptr ? 1 : 0);  // not the last, then
  std::vector<action> jobs;
  for (const auto& form : std::span(forms).first(usable)) {
    for (const int call : {1, 2}) {
      jobs.push_back(job(2, [&form, call](const seat& me) {
        const auto comm = me.connect(impatient());
        if (call == 2) form.second(comm);
        without(1, me, [&] {
          expect_error<timeout_error>([&] { form.second(comm); },
                                      {"pending: call", form.first, "rank 1 did not reach call"});
          expect_failed_for_good(comm, "timed out");
        });
      }));
    }
  }
  at_once(jobs);
}

TEST_CASE("a rank that comes after a first call has timed out gets no wrong value") {
  on_threads(2, [](const seat& me) {
    cudaStream_t stream = nullptr;
    expect(cudaStreamCreate(&stream) == cudaSuccess);
    auto comm = me.connect(impatient(), stream);
    without(1, me, [&] {
      expect_error<timeout_error>([&] { (void)all_reduce_value(comm, 1, spancl::sum); },
                                  {"inside NCCL", "leaked"});
      expect(comm.native_handle() == nullptr);
      comm = {};
      expect(cudaStreamDestroy(stream) == cudaSuccess);
    });
    if (me.rank == 0) return;
    try {
      expect(all_reduce_value(comm, 2, spancl::sum) == 3);
    } catch (const timeout_error& failure) {
      expect_parts(failure.what(), {"rank 0"});
    }
    comm.abort();
    expect(cudaStreamDestroy(stream) == cudaSuccess);
  });
}

TEST_CASE("creation has a deadline", "[stopping]") {
  const auto inside_init = [](const seat& me) {
    spancl::options settings = impatient();
    settings.name = "unreachable";
    const action start = [&] {
      (void)spancl::connect(me, me.store, settings, spancl::fixed_stream(), spoiler{me.rank == 1});
    };
    me.meet();
    if (me.rank == 1) {
      expect_error<backend_error>(start, {"ncclCommInitRankConfig failed"});
    } else {
      expect_error<timeout_error>(start, {"inside ncclCommInitRankConfig", "rank 1 closed"});
    }
  };
  const auto inside_split = [](const seat& me) {
    me.meet();
    const auto comm =
        spancl::connect(me, me.store, impatient(), spancl::fixed_stream(), spoiler{me.rank == 1});
    try {
      expect_error<timeout_error>([&] { (void)split(comm, 0, 0, "child"); },
                                  {"inside NCCL", "pending: call 1, split"});
    } catch (const std::runtime_error&) {
      expect(me.rank == 1);
    }
    me.meet();
  };
  const auto of_a_group = [](const seat& me) {
    const auto comm = me.connect(impatient());
    without(2, me, [&] {
      expect_error<timeout_error>([&] { (void)new_group(comm, {0, 1, 2}); }, {"rank 2 never came"});
    });
    expect_working(comm);
  };
  at_once({job(2, inside_init), job(2, inside_split), job(3, of_a_group)});
}

TEST_CASE("teardown has a deadline", "[stopping]") {
  const auto unmatched_work = [](const seat& me) {
    auto comm = me.connect(impatient());
    expect_working(comm);
    without(1, me, [&] {
      ints data = filled(2, 1);
      all_reduce(comm, data, spancl::sum);
      expect_error<timeout_error>([&] { comm.close(); },
                                  {"close on", "pending: call 2", "rank 1 did not reach call 2"});
      expect(!comm);
    });
  };
  const auto in_the_destructor = [](const seat& me) {
    ints data = filled(2, 1);
    auto comm = me.connect(impatient());
    expect_working(comm);
    without(1, me, [&] {
      all_reduce(comm, data, spancl::sum);
      comm = {};
      expect(cudaDeviceSynchronize() == cudaSuccess);
    });
  };
  const auto behind_another_communicator = [](const seat& me) {
    try {
      const auto world = me.connect(impatient());
      const auto child = split(world, 0, 0);
      expect_working(world);
      if (me.rank == 1) {
        me.meet();
        return;
      }
      ints data = filled(2, 1);
      all_reduce(world, data, spancl::sum);
      throw std::logic_error("the child goes first, and NCCL makes it wait for the world's kernel");
    } catch (const std::logic_error&) {
      expect(cudaDeviceSynchronize() == cudaSuccess);
    }
    me.meet();
  };
  const auto users_graph = [](const seat& me) {
    cudaStream_t stream = nullptr;
    cudaGraph_t graph = nullptr;
    expect(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    ints data = filled(2, 1);
    auto comm = me.connect(impatient(), stream);
    expect_working(comm);
    expect(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) == cudaSuccess);
    all_reduce(comm, data, spancl::sum);
    expect(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    expect_error<timeout_error>([&] { comm.close(); }, {"the handle is leaked", "CUDA graph"});
    me.meet();
    expect(cudaGraphDestroy(graph) == cudaSuccess && cudaStreamDestroy(stream) == cudaSuccess);
  };
  at_once({job(2, unmatched_work), job(2, in_the_destructor), job(2, behind_another_communicator),
           job(2, users_graph)});
}

TEST_CASE("unwinding and abort end a stuck kernel", "[stopping]") {
  on_threads(2, [](const seat& me) {
    try {
      const auto comm = me.connect(impatient());
      expect_working(comm);
      ints data = filled(2, 1);
      if (me.rank == 1) {
        me.meet();
        return;
      }
      all_reduce(comm, data, spancl::sum);
      throw std::logic_error("the user's own");
    } catch (const std::logic_error&) {
      expect(cudaDeviceSynchronize() == cudaSuccess);
    }
    me.meet();
  });
  for (const bool is_borrowed : {false, true}) {
    on_threads(2, [&](const seat& me) {
      const auto comm = is_borrowed ? spancl::borrow(me.raw_handle(), nullptr) : me.connect();
      expect_working(comm);
      ints data = filled(2, 1);
      without(1, me, [&] {
        all_reduce(comm, data, spancl::sum);
        comm.abort();
        expect(cudaDeviceSynchronize() == cudaSuccess);
      });
      comm.abort();
      expect_failed_for_good(comm, "it was aborted");
    });
  }
}

TEST_CASE("the survivors shrink and go on", "[stopping]") {
  enum class store_is { alive, dead, absent };
  std::vector<action> jobs;
  for (const store_is kind : {store_is::alive, store_is::dead, store_is::absent}) {
    for (const int lost : {0, 2}) {
      const auto store = std::make_shared<watched_store>();
      const auto body = [=](const seat& me) {
        // Only one of the two waits for the timeout. The other is told who is lost.
        const spancl::options settings = lost == 0 ? impatient() : spancl::options{};
        auto comm =
            kind == store_is::absent ? me.connect_without_store(settings) : me.connect(settings);
        expect_working(comm);
        without(lost, me, [&] {
          store->is_dead = kind == store_is::dead;
          ints data = filled(2, 1);
          lost == 0 ? expect_stuck_sum(comm, {}) : all_reduce(comm, data, spancl::sum);
          if (kind != store_is::alive && !can_revoke()) {
            expect_error<backend_error>([&] { (void)shrink(comm, {lost}); }, {"needs NCCL 2.28.7"});
            return;
          }
          const auto rest = shrink(comm, {lost});
          expect(rest.global_ranks() == (lost == 0 ? std::vector{1, 2, 3} : std::vector{0, 1, 3}));
          expect(rest.to_global(rest.rank()) == me.rank && rest.name() == "world");
          expect_failed_for_good(comm, lost == 0 ? "timed out" : "it lost rank 2");
          expect_working(rest);
          if (me.rank == 3) {
            rest.abort();
            return;
          }
          const auto pair = shrink(rest, {2});
          expect_working(pair);
        });
      };
      jobs.push_back(job(4, body, store));
    }
  }
  at_once(jobs);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
TEST_CASE("shrink_share ties NCCL's own shrink to its parent, and never a child of shrink") {
  if (!can_revoke()) SKIP("it needs NCCL 2.28.7");
  for (const bool shares : {false, true}) {
    on_threads(3, [=](const seat& me) {
      const spancl::config_table table{{"world", {.shrink_share = shares}}};
      auto comm = spancl::connect(me, me.store, {}, nullptr, table);
      without(2, me, [&] {
        int lost = 2;
        ncclComm_t raw = nullptr;
        expect(ncclCommShrink(comm.native_handle(), &lost, 1, &raw, nullptr, NCCL_SHRINK_DEFAULT) ==
               ncclSuccess);
        const auto rest = shrink(comm, {lost});
        comm.close();  // which aborts it, and whatever shares its resources
        expect_working(rest);
        ints data = filled(2, 1);
        ncclAllReduce(data.data(), data.data(), 2, ncclInt, ncclSum, raw, nullptr);
        expect((data.to_host() == std::vector{2, 2}) == !shares);
        expect(ncclCommAbort(raw) == ncclSuccess);
      });
      if (me.rank == 2) comm.abort();
    });
  }
}
#endif

TEST_CASE("shrink frees the stream of a borrowed handle, and refuses wrong lists") {
  on_threads(3, [](const seat& me) {
    ncclComm_t handle = me.raw_handle();
    const auto comm = spancl::borrow(handle, nullptr, me.store);
    expect_error<argument_error>([&] { (void)shrink(comm, {}); }, {"no rank is listed"});
    expect_error<argument_error>([&] { (void)shrink(comm, {3}); }, {"rank 3 is out of range"});
    expect_error<argument_error>([&] { (void)shrink(comm, {1, 1}); }, {"listed twice"});
    expect_error<argument_error>([&] { (void)shrink(comm, {me.rank}); }, {"only survivors"});
    expect_working(comm);
    without(1, me, [&] {
      ints data = filled(2, 1);
      all_reduce(comm, data, spancl::sum);
      const auto rest = shrink(comm, {1});
      expect_working(rest);
    });
    expect(ncclCommAbort(handle) == ncclSuccess);
  });
}
