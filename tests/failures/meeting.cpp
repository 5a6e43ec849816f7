// What ranks tell each other through the store when a call goes wrong, and what they leave there.

#include "ranks.hpp"
#include "watched_store.hpp"

#include <dlfcn.h>

#include <chrono>
#include <memory>
#include <thread>

static thread_local bool is_memory_full = false;

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
cudaError_t cudaMalloc(void** devPtr, std::size_t size) {
  if (is_memory_full) return cudaErrorMemoryAllocation;
  using function = cudaError_t (*)(void**, std::size_t);
  return reinterpret_cast<function>(::dlsym(RTLD_NEXT, __func__))(devPtr, size);
}
// NOLINTEND(readability-identifier-naming)

namespace test {
namespace {

/// Rank 0's store, as a rank sees it that is slow to read results.
class slow_to_read final : public spancl::detail::bases::forwarding_store {
 public:
  explicit slow_to_read(std::shared_ptr<watched_store> inner) : inner_(std::move(inner)) {}

  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    if (key.ends_with("/result")) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return inner_->get(key, wait);
  }

 private:
  std::shared_ptr<spancl::store> target() override { return inner_; }

  std::shared_ptr<watched_store> inner_;
};

void try_out(const spancl::communicator<>& made) { expect_working(made); }

}  // namespace

TEST_CASE("every rank hears of a mismatch, though the first to throw takes the store with it") {
  for (const bool is_transfer : {false, true}) {
    const auto store = std::make_shared<watched_store>();
    on_threads(2, [&](seat me) {
      me.store = store;
      if (me.rank == 1) me.store = std::make_shared<slow_to_read>(store);
      const auto comm = me.connect({.checked = true});
      ints data = filled(me.rank == 0 ? 2 : 3, 1);
      if (me.rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
      expect_error<spancl::mismatch_error>(
          [&] {
            if (!is_transfer) all_reduce(comm, data, spancl::sum);
            me.rank == 0 ? send(comm, data, 1) : recv(comm, data, 0);
          },
          {"2 int32", "3 int32"});
      if (me.rank == 0) store->is_dead = true;
      me.meet();
      comm.abort();
    });
  }
}

TEST_CASE("checked mode leaves nothing in the store once all ranks have aborted") {
  const auto store = std::make_shared<watched_store>();
  const auto body = [](const seat& me) {
    const auto world = me.connect({.checked = true});
    ints data = filled(2, 1);
    for (int calls = 0; calls < 3; ++calls) {
      const auto child = split(world, 0, 0).value();
      for (int call = 0; call < calls; ++call) {
        all_reduce(child, data, spancl::sum);
        me.rank == 0 ? send(child, data, 1) : recv(child, data, 0);
      }
      child.synchronize();
      if (calls == 2 && me.rank == 0) send(child, data, 1);  // which nobody receives
      me.meet();
      child.abort();
    }
  };
  on_threads(2, body, store);
  CHECK(store->keys().empty());
}

TEST_CASE("members that wait for each other in different groups all hear the lists") {
  using lists = std::vector<std::vector<int>>;
  const auto with = [](const lists& by_rank, const std::string& cause) -> action {
    return [=] {
      const auto store = std::make_shared<watched_store>();
      const auto body = [&](const seat& me) {
        const auto world = me.connect();
        const std::vector<int>& own = by_rank[static_cast<std::size_t>(me.rank)];
        // One that comes after the finding could not hear it.
        me.meet();
        expect_error<spancl::mismatch_error>([&] { (void)new_group(world, own); }, {cause});
        try_out(new_group(world, {0, 1, 2}));
      };
      on_threads(3, body, store);
      expect(store->keys().empty(), "keys are left");
    };
  };
  const auto shrinking = [] {
    on_threads(4, [](const seat& me) {
      const auto world = me.connect();
      me.meet();
      if (me.rank == 3) return world.abort();
      expect_error<spancl::mismatch_error>(
          [&] { (void)shrink(world, me.rank == 1 ? std::vector{2, 3} : std::vector{3}); },
          {R"(shrink "world" of {0, 1, 2} for ranks 0, 2; shrink "world" of {0, 1} for rank 1)"});
      try_out(shrink(world, {3}));
    });
  };
  const std::string usual = R"(of {0, 1, 2} for ranks 0, 1; new_group "group" of )";
  at_once({with({{0, 1, 2}, {0, 1, 2}, {0, 2}}, usual + "{0, 2} for rank 2"),
           with({{0, 1, 2}, {0, 1, 2}, {1, 2}}, usual + "{1, 2} for rank 2"),
           with({{0, 1, 2}, {0, 1, 2}, {2, 1, 0}}, usual + "{2, 1, 0} for rank 2"),
           with({{0, 1}, {1, 2}, {2, 0}}, "{2, 0} for rank 2"), shrinking});
}

TEST_CASE("groups that overlap may wait for each other in turn") {
  on_threads(3, [](const seat& me) {
    const auto world = me.connect();
    if (me.rank == 2) std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    if (me.rank != 0) try_out(new_group(world, {1, 2}));
    if (me.rank != 2) try_out(new_group(world, {0, 1}));
  });
}

TEST_CASE("all ranks hear that one has no memory for what it gathers") {
  on_threads(2, [](const seat& me) {
    const auto comm = me.connect();
    const ints mine = filled(3, 1);
    is_memory_full = me.rank == 1;
    expect_error<spancl::backend_error>(
        [&] { (void)all_gather_v(comm, mine); },
        {"all_gather_v on",
         me.rank == 1 ? "out of memory" : "rank 1 has no memory for the result, of 24 bytes"});
    is_memory_full = false;
    expect_working(comm);
  });
}

TEST_CASE("a timeout that has overflowed, and a name that would break a message") {
  on_threads(1, [](const seat& me) {
    const std::chrono::milliseconds overflowed = -std::chrono::hours(1);  // from hours::max()
    expect_error<spancl::argument_error>(
        [&] { (void)me.connect({.name = "a\"b\n\\\x1b é", .timeout = overflowed}); },
        {R"("a\"b\n\\\x1b é" is -3600 s)", "use milliseconds::max()"});
    expect_error<spancl::argument_error>([&] { me.connect().synchronize(overflowed); },
                                         {"use milliseconds::max()"});
  });
}

}  // namespace test
