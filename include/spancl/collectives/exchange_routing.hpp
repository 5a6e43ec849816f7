#pragma once

#include <spancl/collectives/detail/count_exchange.hpp>
#include <spancl/core/routing.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <source_location>
#include <span>
#include <string>
#include <vector>

namespace SPANCL_NAMESPACE {
namespace detail {
template <class Backend>
routing route_host_counts(const Backend& b, const call& c, std::span<const any_count> counts);
}

/// Makes the plan for `dispatch` and `combine` from the rows that this rank has for each expert.
///
/// `rows_per_expert` has an integer for each expert of the job. Its length is a multiple of
/// `comm.size()`, and the same on all ranks. All ranks pass it in the same form:
///
/// - A range on the host. A wrong length, a negative count or an overflow on any rank is then an
///   `argument_error` on all of them. It is one small all-to-all, or two if the job has more than
///   1,024 experts and each rank more than 8.
/// - A `device_buffer`, an `any_span` or another buffer of 32- or 64-bit integers in the backend's
///   memory, which is read after the work on the communicator's stream. It is one all-to-all and
///   one wait, and a negative count is an `argument_error` on its sender and its receiver.
///
/// The call blocks, and cannot be grouped or captured.
template <class Comm, class Counts>
[[nodiscard]] routing exchange_routing(
    const Comm& comm, const Counts& rows_per_expert,
    std::source_location where = std::source_location::current()) {
  if constexpr (detail::accepts_counts<Comm, Counts>) {
    constexpr auto kind = detail::operation::exchange_routing;
    const auto backend = detail::backend_of(comm, kind, where);
    const detail::call call = detail::call_on(backend, kind, where);
    if constexpr (detail::host_counts<Counts>) {
      detail::begin_blocking(backend, call);
      return detail::route_host_counts(backend, call,
                                       detail::read_counts(backend, call, rows_per_expert));
    } else {
      auto& state = backend.state();
      const auto [own, arrived] = detail::exchange_lists<detail::operation::all_to_all>(
          backend, call, rows_per_expert, [&](const detail::call& sized) {
            if (sized.count != 0 && sized.count % state.global_ranks.size() == 0) return;
            detail::refuse(state, sized, sized.count, " counts do not divide evenly among ",
                           state.size, " ranks");
          });
      const auto fault = detail::exchange_fault(own, arrived, state.size, state.rank, "expert");
      if (!fault.empty()) throw argument_error(state.message(call, fault));
      return detail::access::make<routing>(own, arrived, state.size, state.rank);
    }
  } else {
    return {};
  }
}

/// Makes the plan from a braced list of this rank's rows for each expert, under the same rules.
template <class Comm>
[[nodiscard]] routing exchange_routing(
    const Comm& comm, std::initializer_list<any_count> rows_per_expert,
    std::source_location where = std::source_location::current()) {
  return spancl::exchange_routing(
      comm, std::span<const any_count>(rows_per_expert.begin(), rows_per_expert.size()), where);
}

namespace detail {

/// Each rank sends every other its summary, and then the counts for that rank's experts.
template <class Backend>
routing route_host_counts(const Backend& b, const call& c, std::span<const any_count> counts) {
  constexpr std::size_t header = sizeof(count_summary) / sizeof(std::int64_t);
  const auto ranks = static_cast<std::size_t>(b.state().size);
  const std::size_t experts = counts.size() / ranks;
  const count_summary own = count_summary::of(counts);
  const auto exchange = [&](std::size_t length) {
    std::vector<std::int64_t> sent(ranks * length);
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      std::int64_t* message = &sent[rank * length];
      std::memcpy(message, &own, sizeof own);
      for (std::size_t expert = 0; expert < std::min(experts, length - header); ++expert) {
        message[header + expert] =
            static_cast<std::int64_t>(counts[(rank * experts) + expert].value());
      }
    }
    return exchange_values<operation::all_to_all>(b, c, sent);
  };

  // The first message's length cannot depend on this rank's list, which may be the wrong one.
  std::size_t length = header + std::max<std::size_t>(1024 / ranks, 8);
  std::vector<std::int64_t> got = exchange(length);
  std::vector<count_summary> by_rank(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    std::memcpy(static_cast<void*>(&by_rank[rank]), &got[rank * length], sizeof own);
  }
  if (const std::string fault = routing_fault(by_rank); !fault.empty()) {
    throw argument_error(b.state().message(c, fault));
  }
  if (header + experts > length) {
    length = header + experts;
    got = exchange(length);
  }
  std::vector<any_count> arrived;
  arrived.reserve(counts.size());
  for (std::size_t at = 0; at < counts.size(); ++at)
    arrived.emplace_back(got[(at / experts * length) + header + (at % experts)]);
  return access::make<routing>(counts, arrived, by_rank, b.state().rank);
}

}  // namespace detail
}  // namespace SPANCL_NAMESPACE
