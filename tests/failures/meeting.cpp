// What ranks tell each other through the store when a call goes wrong, and what they leave there.

#include "ranks.hpp"
#include "watched_store.hpp"

#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>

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
  CHECK(store->keys() == std::set<std::string>());
}

TEST_CASE("a timeout that has overflowed, and a name that would break a message") {
  on_threads(1, [](const seat& me) {
    const std::chrono::milliseconds overflowed = -std::chrono::hours(1);  // from hours::max()
    expect_error<spancl::argument_error>(
        [&] { (void)me.connect({.timeout = overflowed, .name = "a\"b\n\\\x1b é"}); },
        {R"("a\"b\n\\\x1b é" is -3600 s)", "use milliseconds::max()"});
    expect_error<spancl::argument_error>([&] { me.connect().synchronize(overflowed); },
                                         {"use milliseconds::max()"});
  });
}

}  // namespace test
