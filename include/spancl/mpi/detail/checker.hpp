#pragma once

#include <spancl/core/detail/codec.hpp>
#include <spancl/detail/compare/collectives.hpp>
#include <spancl/mpi/detail/state.hpp>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace SPANCL_NAMESPACE::detail::host {

/// Checked mode for collectives, through MPI itself, so that it needs no store.
///
/// Each call is compared by itself, just before it runs, because ranks need not batch them alike.
class mpi_checker final : public call_checker {
 public:
  explicit mpi_checker(host_state& state) : state_(state) {}

  void note_call(const call& c, const operand& in, const operand& out) override {
    if (!is_point_to_point(c.kind))
      note(c, checked_call::of(state_.history.upcoming(c), state_.rank, state_.size, in, out));
  }

  void note_refusal(const call& c, std::string_view cause) override {
    note(c, {state_.history.upcoming(c), std::string(cause)});
  }

  void post() override {}

  verdict await() override {
    return noted_.empty() || state_.in_batch.is_member() ? verdict{} : compare_next();
  }

  /// The others get the refusal in place of the first call that was not run.
  void drop() override {
    auto noted = std::exchange(noted_, {});
    const auto refused = std::find_if(noted.begin(), noted.end(),
                                      [](const auto& one) { return !one.second.refusal.empty(); });
    if (refused == noted.end() || state_.failed() || is_finalized()) return;
    auto& [c, first] = noted.front();
    if (refused != noted.begin()) first.refusal = refused->second.as_cause_of_drop();
    require_agreement(state_, c, compare(c, first));
  }

 private:
  void note(const call& c, checked_call summary) {
    noted_.emplace_back(c, std::move(summary));
    if (!state_.in_batch.is_member()) return;
    state_.batch()->steps.add({.kind = step_kind::blocking},
                              [this, c] { require_agreement(state_, c, compare_next()); });
  }

  verdict compare_next() {
    const auto [c, summary] = std::move(noted_.front());
    noted_.pop_front();
    return compare(c, summary);
  }

  /// Two steps are needed anyway: a late rank passes the first even if the others have given up.
  verdict compare(const call& c, const checked_call& own) {
    struct buffers {
      std::string own;
      int own_size = 0;
      std::vector<int> sizes;
      std::vector<int> offsets;
      std::string all;
    };
    state_.links.watch()->note_comparing(own.made);
    const activity_scope scope(state_.progress, activity::waiting);
    const auto ranks = static_cast<std::size_t>(state_.size);
    auto held = std::make_unique<buffers>(
        buffers{encode(own), 0, std::vector<int>(ranks), std::vector<int>(ranks), {}});
    held->own_size = static_cast<int>(held->own.size());
    MPI_Request request = MPI_REQUEST_NULL;
    const auto finishes = [&](int code, const char* function) {
      state_.check(c, code, function);
      code = finish_request(request, state_.timeout(),
                            [&] { return state_.check_transfers(), state_.failed(); });
      if (code != timed_out) state_.check(c, code, function);
      return code != timed_out;
    };
    const auto gathers = [&] {
      if (!finishes(MPI_Iallgather(&held->own_size, 1, MPI_INT, held->sizes.data(), 1, MPI_INT,
                                   state_.handle, &request),
                    "MPI_Iallgather"))
        return false;
      std::exclusive_scan(held->sizes.begin(), held->sizes.end(), held->offsets.begin(), 0);
      held->all.resize(static_cast<std::size_t>(held->offsets.back()) +
                       static_cast<std::size_t>(held->sizes.back()));
      return finishes(MPI_Iallgatherv(held->own.data(), held->own_size, MPI_BYTE, held->all.data(),
                                      held->sizes.data(), held->offsets.data(), MPI_BYTE,
                                      state_.handle, &request),
                      "MPI_Iallgatherv");
    };
    // A collective cannot be cancelled, so MPI may still write to them.
    try {
      if (!gathers()) {
        leak(std::move(held));
        return {verdict::timeout, concat("timed out after ", state_.timeout(),
                                         " in checked mode; pending: ", describe(own.made))};
      }
    } catch (const error&) {
      leak(std::move(held));
      throw;
    }
    std::vector<std::vector<checked_call>> by_rank(ranks, std::vector<checked_call>(1));
    std::string_view rest = held->all;
    for (auto& one : by_rank) decode_from(rest, one.front());
    return judge_launch(by_rank, state_.group());
  }

  host_state& state_;
  std::deque<std::pair<call, checked_call>> noted_;
};

}  // namespace SPANCL_NAMESPACE::detail::host
