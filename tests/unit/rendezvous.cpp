#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/detail/rendezvous/rendezvous.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <atomic>
#include <future>
#include <numeric>
#include <set>

namespace {

using namespace std::chrono_literals;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;
namespace detail = spancl::detail;

constexpr std::chrono::milliseconds forever = 60s;

/// Thrown through a member to leave in the store what a killed process would.
struct killed {};

/// Counts the calls and the keys, and can kill the calling thread's member at one of its calls.
class watched_store final : public spancl::store {
 public:
  static inline thread_local int calls_to_live = -1;

  void set(std::string_view key, std::string_view value) override {
    const auto lock = enter();
    keys_.emplace(key);
    inner_.set(key, value);
  }
  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    enter();
    return inner_.get(key, wait);
  }
  std::int64_t add(std::string_view key, std::int64_t amount) override {
    const auto lock = enter();
    keys_.emplace(key);
    return inner_.add(key, amount);
  }
  void erase(std::string_view key) override {
    const auto lock = enter();
    keys_.erase(std::string(key));
    inner_.erase(key);
  }

  [[nodiscard]] int calls() const { return calls_; }
  [[nodiscard]] const std::set<std::string>& keys() const { return keys_; }

 private:
  std::unique_lock<std::mutex> enter() {
    if (calls_to_live == 0) throw killed{};
    if (calls_to_live > 0) --calls_to_live;
    ++calls_;
    return std::unique_lock(mutex_);
  }

  spancl::memory_store inner_;
  std::mutex mutex_;
  std::set<std::string> keys_;
  std::atomic<int> calls_ = 0;
};

struct member {
  int index = 0;
  int size = 0;
  std::chrono::milliseconds timeout = forever;
  std::string terms = "plain";
  std::string payload = "id";
  int calls_to_live = -1;
};

/// The payload and the token, or the error's type and message. Index i is called rank 10 + i.
std::string attend(spancl::store& shared, const member& who) {
  std::vector<int> ranks(static_cast<std::size_t>(who.size));
  std::iota(ranks.begin(), ranks.end(), 10);
  const auto make_payload = [&] {
    if (who.payload.empty()) throw std::runtime_error("no id today");
    return who.payload;
  };
  watched_store::calls_to_live = who.calls_to_live;
  try {
    const auto result =
        detail::rendezvous(shared, {"../any\ntopic", ranks, who.index, {"shared", who.terms}},
                           make_payload, detail::deadline(who.timeout));
    return result.payload + " " + result.token;
  } catch (const spancl::mismatch_error& failure) {
    return detail::concat("mismatch: ", failure.what());
  } catch (const spancl::timeout_error& failure) {
    return detail::concat("timeout: ", failure.what());
  } catch (const std::exception& failure) {
    return detail::concat("error: ", failure.what());
  } catch (killed) {
    return "killed";
  }
}

std::future<std::string> start(spancl::store& shared, const member& who) {
  return std::async(std::launch::async, attend, std::ref(shared), who);
}

/// The distinct outcomes.
std::set<std::string> meet(spancl::store& shared, const std::vector<member>& members) {
  std::vector<std::future<std::string>> running;
  running.reserve(members.size());
  for (const member& who : members) running.push_back(start(shared, who));
  std::set<std::string> outcomes;
  for (auto& outcome : running) outcomes.insert(outcome.get());
  return outcomes;
}

/// The outcome, which must be the same for all.
std::string outcome_of(spancl::store& shared, const std::vector<member>& members) {
  const std::set<std::string> outcomes = meet(shared, members);
  CAPTURE(outcomes);
  REQUIRE(outcomes.size() == 1);
  return *outcomes.begin();
}

}  // namespace

TEST_CASE("a rendezvous gives all the leader's payload, in linear traffic, and leaves no key") {
  const int size = GENERATE(1, 2, 5, 100);
  watched_store shared;
  std::vector<member> members;
  for (int index = size - 1; index >= 0; --index) {
    members.push_back({index, size, forever, "plain", detail::concat("from ", index)});
  }
  CHECK_THAT(outcome_of(shared, members), StartsWith("from 0 "));
  CHECK(shared.keys().empty());
  CHECK(shared.calls() <= 20 * size + 100);
}

TEST_CASE("meetings on one topic can follow each other at once") {
  watched_store shared;
  const auto rounds = [&](int index) {
    std::vector<std::string> outcomes(50);
    for (auto& outcome : outcomes) outcome = attend(shared, {index, 3});
    return outcomes;
  };
  auto second = std::async(std::launch::async, rounds, 1);
  auto third = std::async(std::launch::async, rounds, 2);
  const std::vector<std::string> first = rounds(0);
  CHECK(second.get() == first);
  CHECK(third.get() == first);
  CHECK(std::set(first.begin(), first.end()).size() == 50);
  CHECK(shared.keys().empty());
}

TEST_CASE("a rerun ignores what a job left that was killed at any point") {
  // A store that is cut off after some calls holds just what the killed job had written by then.
  class cut_off_store final : public spancl::store {
   public:
    cut_off_store(spancl::store& inner, int writes) : inner_(&inner), writes_(writes) {}
    void set(std::string_view key, std::string_view value) override { write().set(key, value); }
    std::int64_t add(std::string_view key, std::int64_t n) override { return write().add(key, n); }
    void erase(std::string_view key) override { write().erase(key); }
    std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
      std::optional<std::string> value;
      detail::poll_until(wait, [&] {
        if (writes_ <= 0) throw killed{};
        value = inner_->get(key, 0ms);
        return value.has_value();
      });
      return value;
    }

   private:
    spancl::store& write() {
      if (writes_-- <= 0) throw killed{};
      return *inner_;
    }
    spancl::store* inner_;
    std::atomic<int> writes_;
  };

  const int writes = GENERATE(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13);
  spancl::memory_store shared;
  cut_off_store dying(shared, writes);
  REQUIRE(meet(dying, {{0, 2, forever, "plain", "old"}, {1, 2}}).contains("killed"));

  auto early = start(shared, {1, 2});
  REQUIRE(early.wait_for(10ms) == std::future_status::timeout);
  const std::string outcome = attend(shared, {0, 2, forever, "plain", "new"});
  CHECK_THAT(outcome, StartsWith("new "));
  CHECK(early.get() == outcome);
}

TEST_CASE("a timeout names the leader that never came, whatever an old one left") {
  watched_store shared;
  if (GENERATE(false, true)) {
    REQUIRE(start(shared, {0, 2, forever, "plain", "old", 1}).get() == "killed");
  }
  CHECK(attend(shared, {1, 2, 20ms}) == "timeout: timed out after 20 ms: rank 10 never came");
}

TEST_CASE("a timeout lists who never came, on every rank") {
  watched_store shared;
  SECTION("the leader's time is up first") {
    CHECK(outcome_of(shared, {{2, 4}, {0, 4, 500ms}}) ==
          "timeout: timed out after 500 ms: ranks 11, 13 never came");
  }
  SECTION("a guest's time is up first") {
    CHECK(outcome_of(shared, {{0, 4}, {2, 4, 500ms}}) ==
          "timeout: rank 12 timed out after 500 ms: ranks 11, 13 never came");
  }
  CHECK(shared.keys().empty());
}

TEST_CASE("a guest that dies with its ticket hides nobody else") {
  watched_store shared;
  auto leader = start(shared, {0, 3});
  REQUIRE(start(shared, {1, 3, forever, "plain", "id", 2}).get() == "killed");
  CHECK_THAT(attend(shared, {2, 3, 10ms}), EndsWith(": rank 11 never came"));
  CHECK_THAT(leader.get(), EndsWith(": rank 11 never came"));
}

TEST_CASE("what a guest leaves that dies at any point is cleared") {
  watched_store shared;
  const int calls = GENERATE(2, 3);  // it has taken a number, or posted its message too
  auto leader = start(shared, {0, 3, 500ms});
  REQUIRE(start(shared, {1, 3, forever, "plain", "id", calls}).get() == "killed");
  CHECK_THAT(leader.get(), EndsWith("never came"));
  CHECK(shared.keys().empty());
}

TEST_CASE("a leader that is slow is not said to be lost") {
  watched_store shared;
  const std::vector<int> ranks{10, 11};
  std::promise<void> follower_left;
  auto leader = std::async(std::launch::async, [&] {
    const auto make_slowly = [&] {
      follower_left.get_future().wait();
      return std::string();
    };
    return detail::rendezvous(shared, {"../any\ntopic", ranks, 0, {"shared", "plain"}}, make_slowly,
                              detail::deadline(forever));
  });
  CHECK_THAT(attend(shared, {1, 2, 500ms}), EndsWith("it is slow, or the store is"));
  follower_left.set_value();
  shared.erase_many(leader.get().leftovers);
  CHECK(shared.keys().empty());
}

TEST_CASE("a disagreement is named on every rank, and the next meeting works") {
  watched_store shared;
  SECTION("a repeated rank") {
    const std::string own = detail::process_name::own().text();
    CHECK(outcome_of(shared, {{0, 3}, {1, 3}, {1, 3}}) ==
          "mismatch: more than one process claims rank 11: " + own + " and " + own);
  }
  SECTION("a repeated leader") {
    for (const std::string& outcome : meet(shared, {{0, 3}, {0, 3}, {1, 3}}))
      CHECK_THAT(outcome, StartsWith("mismatch: more than one process claims rank 10"));
  }
  SECTION("the size") {
    CHECK(outcome_of(shared, {{0, 3}, {1, 3}, {2, 4}}) ==
          "mismatch: the ranks disagree about the size: 3 on ranks 10, 11; 4 on rank 12");
  }
  SECTION("the terms") {
    CHECK(outcome_of(shared, {{0, 3}, {1, 3, forever, "checked"}, {2, 3}}) ==
          "mismatch: the ranks disagree: plain for ranks 10, 12; checked for rank 11");
  }
  CHECK_THAT(outcome_of(shared, {{0, 2}, {1, 2}}), StartsWith("id "));
}

TEST_CASE("the guests hear why the leader has no payload") {
  watched_store shared;
  CHECK(meet(shared, {{0, 3, forever, "plain", ""}, {1, 3}, {2, 3}}) ==
        std::set<std::string>{"error: no id today", "error: rank 10 failed: no id today"});
  CHECK(shared.keys().empty());
}
