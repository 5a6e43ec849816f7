#pragma once

// A large job against a real TCP store on loopback. The rank with the most to do in each step runs
// the library's code. What the other ranks would store is replayed through one connection.

#include <spancl/bootstrap/tcp_store.hpp>
#include <spancl/detail/rendezvous/rendezvous.hpp>
#include <spancl/detail/rendezvous/store_checker.hpp>
#include <spancl/detail/watchdog/inquiry.hpp>
#include <spancl/groups/detail/linking.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace replay {

namespace detail = spancl::detail;
using entry_list = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::chrono::minutes patience{5};

/// The bytes of the keys and values that a store holds.
class contents {
 public:
  void put(std::string_view key, std::size_t value_size) {
    const std::lock_guard lock(mutex_);
    std::size_t& size = sizes_[std::string(key)];
    bytes_ += key.size() + value_size - std::exchange(size, key.size() + value_size);
    peak_ = std::max(peak_, bytes_);
    written += key.size() + value_size;
  }

  std::atomic<std::size_t> written = 0;

  void erase(std::string_view key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = sizes_.extract(std::string(key))) bytes_ -= found.mapped();
  }

  /// The most since the last call.
  std::size_t take_peak() {
    const std::lock_guard lock(mutex_);
    return std::exchange(peak_, bytes_);
  }

  std::size_t keys() {
    const std::lock_guard lock(mutex_);
    return sizes_.size();
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::size_t> sizes_;
  std::size_t bytes_ = 0;
  std::size_t peak_ = 0;
};

/// Counts a connection's round trips.
class counting_store final : public spancl::store {
 public:
  counting_store(std::shared_ptr<spancl::store> inner, contents& held)
      : inner_(std::move(inner)), held_(held) {
    inner_->allow_pauses(patience);
  }

  void set(std::string_view key, std::string_view value) override {
    held_.put(key, value.size());
    trip().set(key, value);
  }
  std::optional<std::string> get(std::string_view key, std::chrono::milliseconds wait) override {
    return trip().get(key, wait);
  }
  std::int64_t add(std::string_view key, std::int64_t amount) override {
    held_.put(key, sizeof amount);
    return trip().add(key, amount);
  }
  void erase(std::string_view key) override {
    held_.erase(key);
    trip().erase(key);
  }
  std::vector<std::optional<std::string>> get_many(std::span<const std::string> keys) override {
    auto values = trip().get_many(keys);
    std::size_t bytes = 0;
    for (const auto& value : values) bytes += value ? value->size() : 0;
    trips += static_cast<int>(bytes >> 24U);  // one more for each 16 MiB
    return values;
  }
  void set_many(std::span<const std::pair<std::string, std::string>> entries) override {
    for (const auto& [key, value] : entries) held_.put(key, value.size());
    trip().set_many(entries);
  }
  void erase_many(std::span<const std::string> keys) override {
    for (const std::string& key : keys) held_.erase(key);
    trip().erase_many(keys);
  }

  std::atomic<int> trips = 0;

 private:
  spancl::store& trip() {
    ++trips;
    return *inner_;
  }

  std::shared_ptr<spancl::store> inner_;
  contents& held_;
};

/// A rank with no backend.
class bare_rank final : public detail::communicator_state {
 public:
  bare_rank(int own, int ranks)
      : communicator_state(detail::membership::whole_job(own, ranks), {.timeout = patience},
                           nullptr) {}
};

/// An operand with a block of the given count for each rank.
struct counts {
  std::vector<std::size_t> by_rank;

  detail::input operator[](int rank) const {
    return {nullptr, by_rank[static_cast<std::size_t>(rank)]};
  }

  [[nodiscard]] detail::count_sums sums() const {
    detail::count_sums all;
    int rank = 0;
    for (const std::size_t count : by_rank) all.add(rank++, count);
    return all;
  }
};

struct cost {
  int round_trips = 0;         ///< Of the rank that makes the most.
  std::size_t peak_bytes = 0;  ///< In the store.
  std::size_t written_bytes = 0;
};

class job {
 public:
  explicit job(int ranks) : ranks_(ranks), state_(0, ranks) {
    detail::watch_without_store(state_, nullptr);
    process_->add(monitor_);
  }

  job(const job&) = delete;
  job& operator=(const job&) = delete;
  ~job() { state_.links.clear(); }

  /// Rank 0 leads, and rank 1 is a real follower. Each run of 128 ranks brings an id.
  cost start_up() {
    const std::string id(128, 'i');
    counting_store follower(join(), held_);
    const auto attend = [&](spancl::store& shared, int rank) {
      return detail::rendezvous(
          shared, {"world", state_.global_ranks, rank, {"terms"}}, [&] { return std::string(id); },
          detail::deadline(patience));
    };
    auto leading = std::async(std::launch::async, attend, std::ref(*own_), 0);
    const detail::rendezvous_keys keys(peers_.get(detail::leader_key("world"), patience).value());
    entry_list messages;
    std::vector<std::string> acknowledgements;
    for (int rank = 2; rank < ranks_; ++rank) {
      const detail::follower_message message{"",
                                             detail::random_token(),
                                             rank,
                                             rank,
                                             ranks_,
                                             {"terms"},
                                             rank % 128 == 0 ? id : "",
                                             {"a-host-name", rank}};
      messages.emplace_back(keys.message(rank - 1), detail::encode(message));
      acknowledgements.push_back(keys.acknowledgement(message.follower));
    }
    peers_.add(keys.sequence(), ranks_ - 2);
    peers_.add(keys.readers(), ranks_ - 2);
    peers_.set_many(messages);
    const std::string payload = attend(follower, 1).payload;
    if (leading.get().payload != payload) throw spancl::error("the ranks got different ids");
    peers_.erase_many(acknowledgements);
    own_->trips = std::max(own_->trips.load(), follower.trips.load());
    return finish_step();
  }

  /// Rank 0 comes last, and so compares. Every rank has a block for itself, or for all.
  cost checked_call(spancl::collective kind) {
    const bool is_pairwise = kind == spancl::collective::all_to_all_v;
    counts blocks{std::vector<std::size_t>(state_.global_ranks.size(), is_pairwise ? 0 : 1000)};
    blocks.by_rank.front() = 1000;
    const detail::call c{.kind = detail::operation_of(kind),
                         .where = std::source_location::current()};
    const detail::operand side(blocks);
    const std::string entry = detail::encode(
        std::vector{detail::checked_call::of(state_.history.upcoming(c), ranks_, side, side)});
    post_for_others(detail::concat("job/world/round/", ++rounds_), [&](int) { return entry; }, 0);
    peers_.add(detail::concat("job/world/round/", rounds_, "/arrived"), ranks_ - 1);
    checker_->note_call(c, side, side);
    checker_->post();
    const detail::verdict found = checker_->await();
    if (found.result != detail::verdict::agreed) throw spancl::error(found.text);
    state_.history.record(c);
    return finish_step();
  }

  /// Fills the history, and so the checksums' trails.
  void make_calls(int count) {
    for (int call = 0; call < count; ++call) state_.history.record({detail::operation::all_reduce});
  }

  /// Rank 0 asks. The last `lost` ranks never answer, and the others do not clear their entries.
  cost inquire(int lost) {
    post_statuses("job/inquiry/1", process_->status(), lost);
    inquiry_.run([this] { return inquiry_.elections() == 0; });
    return finish_step();
  }

  /// Rank 0 leaves last, apart from the `lost` ranks, which never do.
  cost close(int lost) {
    post_statuses("job/left", process_->last_status(false), lost);
    peers_.add("job/left/arrived", ranks_ - 1 - lost);
    peers_.add("job/ended/arrived", ranks_ - 1 - lost);
    peers_.add("job/world/round/0/arrived", ranks_ - 1);
    checker_.reset();
    if (lost != 0) process_->note_failure();
    inquiry_.leave();
    return finish_step();
  }

  [[nodiscard]] std::size_t keys_left() { return held_.keys(); }

 private:
  [[nodiscard]] std::shared_ptr<spancl::store> join() const {
    return spancl::tcp_store::join("127.0.0.1", server_->port(), "replay");
  }

  cost finish_step() {
    return {own_->trips.exchange(0), held_.take_peak(), held_.written.exchange(0)};
  }

  template <class Entry>
  void post_for_others(const std::string& round, const Entry& entry_of, int lost) {
    entry_list entries;
    for (int rank = 1; rank < ranks_ - lost; ++rank) {
      entries.emplace_back(detail::concat(round, "/", rank), entry_of(rank));
    }
    peers_.set_many(entries);
  }

  void post_statuses(const std::string& round, detail::process_status status, int lost) {
    const auto as_rank = [&](int rank) {
      status.front().rank = rank;
      return detail::encode(status);
    };
    post_for_others(round, as_rank, lost);
  }

  int ranks_;
  contents held_;
  std::shared_ptr<spancl::tcp_store> server_ = spancl::tcp_store::serve("127.0.0.1", 0, "replay");
  std::shared_ptr<counting_store> own_ = std::make_shared<counting_store>(server_, held_);
  counting_store peers_{join(), held_};
  bare_rank state_;
  std::optional<detail::store_checker> checker_{std::in_place, state_, own_, "job/world"};
  int rounds_ = 0;
  detail::rank_monitor monitor_{state_, "job/world"};
  // Made as for a small job, which waits the least for those that are lost.
  std::shared_ptr<detail::process_monitor> process_ = std::make_shared<detail::process_monitor>(
      spancl::options{.timeout = std::chrono::seconds(1)}, 1);
  detail::inquiry inquiry_{{own_, "job", 0, ranks_, 1}, process_};
};

}  // namespace replay
