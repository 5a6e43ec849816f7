#pragma once

// The backend under test, and what the portable tests share.

#ifdef TEST_HOST_BACKEND
#include "host_fixture.hpp"
#else
#include "gpu_fixture.hpp"
#endif

#include <cstddef>
#include <numeric>
#include <source_location>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace fixture {

using ints = std::vector<int>;

/// All ranks of the job. It is made on first use, and closed when the last case has run.
const communicator& world();

/// Another communicator of all ranks, for a case that will make it fail.
communicator spare_world(const std::string& name);

/// The first `count` ranks of the world; an empty communicator on the others.
communicator first_ranks(int count);

template <class T>
buffer<T> upload(const std::vector<T>& values) {
  return buffer<T>(values);
}

/// Waits for the work so far. All communicators of these tests share one stream.
template <class T>
std::vector<T> download(const buffer<T>& data) {
  world().synchronize();
  return to_host(data);
}

/// `count` elements of a buffer, from `first`.
template <class Buffer>
auto slice(Buffer& data, int first, int count) {
  return std::span(data.data() + first, static_cast<std::size_t>(count));
}

/// `first`, `first + step`, and so on.
template <class T>
std::vector<T> sequence(int count, int first, int step = 1) {
  std::vector<T> values(static_cast<std::size_t>(count));
  for (T& value : values) {
    value = static_cast<T>(first);
    first += step;
  }
  return values;
}

template <class T>
std::vector<T> repeated(int count, int value) {
  return sequence<T>(count, value, 0);
}

/// The entry of this rank of `comm`.
template <class T>
T own(const communicator& comm, const std::vector<T>& by_rank) {
  return by_rank.at(static_cast<std::size_t>(comm.rank()));
}

inline std::string text_of(const std::string& part) { return part; }
inline std::string text_of(long long part) { return std::to_string(part); }

template <class... Parts>
std::string text(const Parts&... parts) {
  return (text_of(parts) + ...);
}

/// Checks that `comm` works, and that its ranks are `members` of the world in that order.
void check_members(const communicator& comm, const std::vector<int>& members);

/// What the `argument_error` from `attempt` says, or else that there was none.
template <class Attempt>
std::string refusal_of(const Attempt& attempt) {
  try {
    attempt();
  } catch (const spancl::argument_error& refusal) {
    return refusal.what();
  }
  return "nothing was refused";
}

/// Checks the whole of a message. The call's name is `source` up to its parenthesis.
void check_message(const std::string& message, const communicator& comm, const std::string& source,
                   const std::string& cause,
                   std::source_location where = std::source_location::current());

}  // namespace fixture

/// Checks that `spancl::call` is refused, naming itself, `comm` and this line. The rest spell the
/// cause.
#define CHECK_REFUSED(comm, call, ...)                                                  \
  fixture::check_message(fixture::refusal_of([&] { (void)spancl::call; }), comm, #call, \
                         fixture::text(__VA_ARGS__))
