// `send`, `recv` and `send_recv`.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <string>
#include <vector>

namespace fixture {

TEST_CASE("messages between two ranks match in order, empty ones too", "[pair]") {
  const communicator pair = first_ranks(2);
  if (!pair) return;
  auto data = upload(own<ints>(pair, {{1, 2, 3}, {0, 0, 0}}));
  if (pair.rank() == 0) {
    for (const auto& part : {slice(data, 0, 1), slice(data, 0, 0), slice(data, 1, 2)}) {
      spancl::send(pair, part, 1);
    }
  } else {
    for (const auto& part : {slice(data, 2, 1), slice(data, 0, 0), slice(data, 0, 2)}) {
      spancl::recv(pair, part, 0);
    }
  }
  CHECK(download(data) == own<ints>(pair, {{1, 2, 3}, {2, 3, 1}}));
}

TEST_CASE("send_recv shifts a ring, with a size for each pair", "[many]") {
  const communicator& comm = world();
  const int n = comm.size();
  const int rank = comm.rank();
  // The longest is more than MPI sends without waiting for the receiver.
  for (const int unit : {0, 1, 20000}) {
    for (int shift = 0; shift < std::min(n, 3); ++shift) {
      const int from = (rank + n - shift) % n;
      const auto in = upload(sequence<int>(unit * (rank + 1), 7 * rank));
      auto out = upload(repeated<int>(unit * (from + 1), -1));
      spancl::send_recv(comm, in, out, (rank + shift) % n, from);
      CHECK(download(out) == sequence<int>(unit * (from + 1), 7 * from));
    }
  }
}

TEST_CASE("no_peer ends a pipeline, and the halves of send_recv match send and recv") {
  const communicator& comm = world();
  const int rank = comm.rank();
  const int next = rank + 1 < comm.size() ? rank + 1 : spancl::no_peer;
  const int previous = rank > 0 ? rank - 1 : spancl::no_peer;
  const auto value_of = [](int peer) { return peer == spancl::no_peer ? -1 : peer; };
  const auto in = upload<int>({rank});
  auto out = upload(repeated<int>(3, -1));
  spancl::grouped(comm, [&] {
    spancl::send_recv(comm, in, slice(out, 0, 1), next, previous);
    spancl::send_recv(comm, spancl::any_span(slice(in, 0, 1)), slice(out, 1, 1), previous, next);
  });
  if (rank % 2 == 0) {
    spancl::send_recv(comm, in, slice(out, 2, 1), next, previous);
  } else {
    spancl::recv(comm, slice(out, 2, 1), previous);
    spancl::send(comm, in, next);
  }
  spancl::send_recv(comm, out, out, spancl::no_peer, spancl::no_peer);
  spancl::recv(comm, out, spancl::no_peer);
  CHECK(download(out) == std::vector{value_of(previous), value_of(next), value_of(previous)});
}

TEST_CASE("send_recv refuses a wrong peer or an overlap before either half starts") {
  const communicator& comm = world();
  const int n = comm.size();
  const int rank = comm.rank();
  constexpr int nobody = spancl::no_peer;
  auto memory = upload(sequence<int>(5, 0));
  const auto a = slice(memory, 0, 2);
  const auto b = slice(memory, 2, 2);
  const int next = n > 1 ? (rank + 1) % n : nobody;
  for (const int wrong : {-1, -2, n}) {
    const std::string cause = text(" is ", wrong, ", but the ranks are 0 to ", n - 1);
    CHECK_REFUSED(comm, send_recv(comm, a, b, wrong, next), "the destination", cause);
    CHECK_REFUSED(comm, send_recv(comm, a, b, next, wrong), "the source", cause);
  }
  CHECK_REFUSED(comm, send_recv(comm, a, b, next, rank), "the source is ", rank,
                ", this rank itself; that needs both ends in grouped()");
  CHECK_REFUSED(comm, send_recv(comm, a, slice(memory, 2, 3), rank, rank),
                "this rank sends itself 2 elements, but expects 3");
  CHECK_REFUSED(comm, send_recv(comm, a, a, (rank + 1) % n, (rank + 1) % n),
                "input and output overlap, and this call cannot run in place");
  CHECK(download(memory) == sequence<int>(5, 0));
  check_members(comm, sequence<int>(n, 0));
}

}  // namespace fixture
