// How the host backend fails. The cases are for 3 ranks, and the last one ends MPI.

#include "world.hpp"

#include <spancl/bootstrap/detail/announced_store.hpp>
#include <spancl/bootstrap/detail/mpi_broadcast.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

using namespace host_test;
using namespace std::chrono_literals;
using Catch::Matchers::ContainsSubstring;
using spancl::mpi::communicator;
using ints = std::vector<int>;

/// The message of the `Error` that `action` throws. Other exceptions pass.
template <class Error>
std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& failure) {
    return failure.what();
  }
  return "nothing was thrown";
}

std::shared_ptr<spancl::store> new_store() {
  const auto group = spancl::detail::broadcast_group_of(world());
  return open_announced_store(group, place_in(group), spancl::detail::deadline(60s)).shared;
}

/// A communicator with a short deadline. It is put together by hand, window included, so that on a
/// busy machine the deadline cannot strike while it is being made.
communicator impatient(spancl::options settings = {}, std::shared_ptr<spancl::store> shared = {},
                       bool has_window = true) {
  namespace detail = spancl::detail;
  settings.timeout = 100ms;
  auto state = detail::host::make_state(detail::host::membership_of(world(), {}), settings);
  MPI_Comm_dup(world(), &state->handle);
  MPI_Comm for_digests = MPI_COMM_NULL;
  MPI_Comm_dup(world(), &for_digests);
  state->audit.open(for_digests, [&own = *state] { own.window.announce_close(); });
  has_window ? state->window.open(state->handle, state->rank, state->size)
             : state->window.do_without();
  if (shared) detail::link_to_job(*state, shared, "impatient");
  detail::watch_without_store(*state, nullptr);
  MPI_Barrier(world());
  return detail::access::make<communicator>(std::move(state));
}

/// Keeps the ranks that take no part in a failure alive until it is over.
void end_together(const communicator& comm) {
  MPI_Barrier(world());
  comm.abort();
}

struct named_call {
  const char* name;
  bool is_from_root;
  std::function<void(const communicator&, ints& out, int root)> make;

  /// With a root for which rank 0 needs the data of rank 1.
  void receive(const communicator& comm, ints& out) const { make(comm, out, is_from_root ? 1 : 0); }
};

/// The collectives that have a root or are made of transfers. Each writes to six `int`s.
std::vector<named_call> rooted_and_pairwise_calls() {
  using ref = const communicator&;
  static const ints six(6, 1);
  static const ints two(2, 1);
  static const spancl::layout uneven{1, 2, 3};
  static const spancl::layout even{2, 2, 2};
  const auto own = [](ref comm, auto& all) {
    return std::span(all).first(uneven.count(comm.rank()));
  };
  return {
      {"broadcast", true,
       [](ref comm, ints& out, int root) { spancl::broadcast(comm, six, out, root); }},
      {"reduce", false,
       [](ref comm, ints& out, int root) { spancl::reduce(comm, six, out, spancl::sum, root); }},
      {"gather", false,
       [](ref comm, ints& out, int root) { spancl::gather(comm, two, out, root); }},
      {"scatter", true,
       [](ref comm, ints& out, int root) {
         spancl::scatter(comm, six, std::span(out).first(2), root);
       }},
      {"gather_v", false,
       [=](ref comm, ints& out, int root) {
         spancl::gather_v(comm, own(comm, six), out, uneven, root);
       }},
      {"scatter_v", true,
       [=](ref comm, ints& out, int root) {
         spancl::scatter_v(comm, six, own(comm, out), uneven, root);
       }},
      {"all_to_all", false, [](ref comm, ints& out, int) { spancl::all_to_all(comm, six, out); }},
      {"all_to_all_v", false,
       [](ref comm, ints& out, int) { spancl::all_to_all_v(comm, six, out, even, even); }}};
}

}  // namespace

TEST_CASE("borrow refuses what is no intracommunicator", "[failures]") {
  const auto refusal = [](MPI_Comm handle) {
    return message_of<spancl::argument_error>([&] { (void)spancl::mpi::borrow(handle); });
  };
  int is_started = 0;
  MPI_Initialized(&is_started);
  if (is_started == 0) CHECK_THAT(refusal(MPI_COMM_WORLD), ContainsSubstring("MPI_Init has not"));

  const int rank = borrow_world().rank();
  CHECK_THAT(refusal(MPI_COMM_NULL),
             ContainsSubstring("borrow at failures.cpp:") && ContainsSubstring("MPI_COMM_NULL"));
  MPI_Comm side = MPI_COMM_NULL;
  MPI_Comm bridge = MPI_COMM_NULL;
  MPI_Comm_split(world(), rank == 0 ? 0 : 1, 0, &side);
  MPI_Intercomm_create(side, 0, world(), rank == 0 ? 1 : 0, 0, &bridge);
  CHECK_THAT(refusal(bridge), ContainsSubstring("intercommunicator"));
  MPI_Comm_free(&bridge);
  MPI_Comm_free(&side);
}

TEST_CASE("an MPI error is a backend_error, and the caller's handler stays", "[failures]") {
  const auto comm = borrow_world();
  const auto child = spancl::new_group(comm, {0, 1, 2});
  for (const communicator* one : {&comm, &child}) {
    ints data(one->rank() == 0 ? 8 : 4);
    if (one->rank() == 0) spancl::send(*one, data, 1);
    if (one->rank() != 1) continue;
    try {
      spancl::recv(*one, data, 0);
      FAIL("the message was too long");
    } catch (const spancl::backend_error& failure) {
      CHECK(failure.code() == MPI_ERR_TRUNCATE);
      CHECK_THAT(failure.what(), ContainsSubstring("rank 1 of 3 at failures.cpp:") &&
                                     ContainsSubstring("receive of 16 bytes from rank 0 failed"));
    }
    CHECK_THAT(message_of<spancl::backend_error>([&] { spancl::barrier(*one); }),
               ContainsSubstring("failed earlier"));
  }
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(comm.native_handle(), &handler);
  CHECK(comm.native_handle() == MPI_COMM_WORLD);
  CHECK(handler == MPI_ERRORS_ARE_FATAL);
  MPI_Errhandler_free(&handler);
  end_together(comm);
}

TEST_CASE("a message that is too short is an error", "[failures]") {
  const auto comm = borrow_world();
  ints data(comm.rank() == 0 ? 4 : 8);
  if (comm.rank() == 0) spancl::send(comm, data, 1);
  if (comm.rank() == 1) {
    CHECK_THAT(message_of<spancl::backend_error>([&] { spancl::recv(comm, data, 0); }),
               ContainsSubstring("the receive of 32 bytes from rank 0 got only 16"));
  }
}

TEST_CASE("a send to oneself without its receive launches nothing", "[failures]") {
  const auto comm = borrow_world();
  const ints data{1};
  CHECK_THAT(message_of<spancl::argument_error>(
                 [&] { spancl::grouped(comm, [&] { spancl::send(comm, data, comm.rank()); }); }),
             ContainsSubstring("do not pair up"));
}

TEST_CASE("the caller's messages and the library's never meet", "[failures]") {
  const auto comm = borrow_world();
  int raw = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&raw, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, world(), &request);
  const ints in{7};
  ints out{0};
  const int next = (comm.rank() + 1) % comm.size();
  spancl::grouped(comm, [&] {
    spancl::send(comm, in, next);
    spancl::recv(comm, out, (comm.rank() + comm.size() - 1) % comm.size());
  });
  const int eight = 8;
  MPI_Send(&eight, 1, MPI_INT, next, 0, world());
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(out[0] == 7);
  CHECK(raw == 8);
}

TEST_CASE("ranks that disagree in the window all throw, with outputs untouched", "[failures]") {
  const auto comm = borrow_world();
  ints data(comm.rank() == 2 ? 998 : 1000, 1);
  ints first(1);
  spancl::all_reduce(comm, first, spancl::sum);  // which makes the window
  // Rank 0 is still waiting for rank 1 when rank 2 gives up.
  if (comm.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(100));
  CHECK_THAT(
      message_of<spancl::mismatch_error>([&] { spancl::all_reduce(comm, data, spancl::sum); }),
      ContainsSubstring("called all_reduce of 1000 int32 with sum") &&
          ContainsSubstring("global rank 2 called all_reduce of 998 int32"));
  CHECK(data == ints(data.size(), 1));
  CHECK(comm.failed());
}

TEST_CASE("ranks that differ in layout or collective in the window all throw", "[failures]") {
  const auto check = [](const char* text, const auto& call) {
    const auto comm = borrow_world();
    const auto blocks = comm.rank() == 2 ? spancl::layout{2, 1, 3} : spancl::layout{1, 2, 3};
    ints part(blocks.count(comm.rank()), 1);
    ints whole(6, 2);
    CHECK_THAT(message_of<spancl::mismatch_error>([&] { call(comm, part, whole, blocks); }),
               ContainsSubstring(text));
    CHECK(part == ints(part.size(), 1));
    CHECK(whole == ints(6, 2));
  };
  using ref = const communicator&;
  check("\n  the sizes of their blocks differ",
        [](ref comm, ints& part, ints& whole, const spancl::layout& blocks) {
          spancl::all_gather_v(comm, part, whole, blocks);
        });
  check("\n  the sizes of their blocks differ",
        [](ref comm, ints& part, ints& whole, const spancl::layout& blocks) {
          spancl::reduce_scatter_v(comm, whole, part, blocks, spancl::sum);
        });
  check("global rank 2 called all_reduce of 6 int32 with sum",
        [](ref comm, ints& part, ints& whole, const spancl::layout& blocks) {
          if (comm.rank() == 2) spancl::all_reduce(comm, whole, spancl::sum);
          if (comm.rank() != 2) spancl::reduce_scatter_v(comm, whole, part, blocks, spancl::sum);
        });
}

TEST_CASE("a call with a root or of transfers is compared before it writes", "[failures]") {
  for (const named_call& one : rooted_and_pairwise_calls()) {
    CAPTURE(one.name);
    const auto comm = borrow_sharing_world();
    ints out(6, 7);
    // Every rank that receives does so from rank 2, or is rank 2.
    const auto step = [&] {
      comm.rank() == 2 ? spancl::broadcast(comm, out, 1)
                       : one.make(comm, out, one.is_from_root ? 2 : 0);
      spancl::barrier(comm);
    };
    CHECK_THAT(message_of<spancl::mismatch_error>(step),
               ContainsSubstring(std::string("called ") + one.name) &&
                   ContainsSubstring("global rank 2 called broadcast of 6 int32 from root 1"));
    CHECK(out == ints(6, 7));
  }
}

TEST_CASE("a sender that has run ahead learns of a mismatch in its next call", "[failures]") {
  const auto comm = borrow_sharing_world();
  ints data(comm.rank() == 2 ? 5 : 6, comm.rank());
  if (comm.rank() != 2) spancl::broadcast(comm, data, 0);
  MPI_Barrier(world());
  while (comm.rank() != 2 && !state_of(comm).window.has_mismatch()) std::this_thread::yield();
  CHECK_THAT(message_of<spancl::mismatch_error>([&] { spancl::broadcast(comm, data, 0); }),
             ContainsSubstring("global rank 2 called broadcast of 5 int32"));
  CHECK(data == (comm.rank() == 2 ? ints(5, 2) : ints(6, 0)));
}

TEST_CASE("a mismatch is thrown on both ends though the sender stays away", "[failures]") {
  const auto comm = impatient();
  ints data(comm.rank() == 2 ? 5 : 6);
  if (comm.rank() != 2) spancl::reduce(comm, data, spancl::sum, 2);
  const auto check = [&] {
    CHECK_THAT(
        message_of<spancl::mismatch_error>([&] { spancl::reduce(comm, data, spancl::sum, 2); }),
        ContainsSubstring("the ranks disagree about their calls"));
  };
  MPI_Barrier(world());
  if (comm.rank() == 2) check();
  MPI_Barrier(world());
  if (comm.rank() != 2) check();
  end_together(comm);
}

TEST_CASE("a sender may close before another has sent", "[failures]") {
  auto comm = borrow_sharing_world();
  const ints own{comm.rank()};
  ints all(3);
  while (comm.rank() == 2 && !state_of(comm).window.has_lost(1)) std::this_thread::yield();
  if (comm.rank() == 2) std::this_thread::sleep_for(50ms);  // for the root to see that too
  spancl::gather(comm, own, all, 0);
  if (comm.rank() == 0) CHECK(all == ints{0, 1, 2});
  CHECK_NOTHROW(comm.close());
}

TEST_CASE("a dropped group has started none of its transfers", "[failures]") {
  const auto comm = borrow_world();
  ints data{comm.rank()};
  const auto drop = [&] {
    spancl::grouped(comm, [&] {
      spancl::send(comm, data, 1);
      throw std::logic_error("dropped");
    });
  };
  if (comm.rank() == 0) CHECK_THROWS_AS(drop(), std::logic_error);
  MPI_Barrier(world());
  CHECK(!spancl::detail::host::has_unmatched_message(state_of(comm).handle));
  end_together(comm);
}

TEST_CASE("all ranks hear at once that one pair's counts differ", "[failures]") {
  const auto comm = borrow_sharing_world();
  const spancl::layout sent{2, 2, 2};
  const spancl::layout expected = comm.rank() == 1 ? spancl::layout{3, 2, 2} : sent;
  const ints in(6, 1);
  ints out(expected.total(), 7);
  CHECK_THAT(message_of<spancl::mismatch_error>(
                 [&] { spancl::all_to_all_v(comm, in, out, sent, expected); }),
             ContainsSubstring("rank 0 sends 1 fewer element"));
  CHECK(out == ints(out.size(), 7));
}

TEST_CASE("waits for a rank that never comes end at the deadline", "[failures]") {
  ints data(4);
  const auto check = [&](const communicator& comm, const char* text, const auto& call) {
    if (comm.rank() == 0) {
      CHECK_THAT(message_of<spancl::timeout_error>([&] { call(comm); }),
                 ContainsSubstring("timed out after 100 ms") && ContainsSubstring(text));
    }
    end_together(comm);
  };
  using ref = const communicator&;
  check(impatient(), "waiting for rank 1; pending: call 1",
        [&](ref comm) { spancl::all_reduce(comm, data, spancl::sum); });
  check(impatient(), "waiting for rank 1", [&](ref comm) {
    spancl::all_gather(comm, std::span(data).last(1), std::span(data).first(3));
  });
  for (const named_call& one : rooted_and_pairwise_calls()) {
    CAPTURE(one.name);
    ints out(6);
    check(impatient(), "waiting for rank 1", [&](ref comm) { one.receive(comm, out); });
  }
  check(impatient(), "waiting for rank 1", [&](ref comm) {
    for (unsigned step = 0; step < spancl::detail::host::shared_window::slots; ++step)
      spancl::broadcast(comm, data, 0);
  });
  for (const bool has_window : {false, true}) {
    const auto fresh = [&] { return impatient({}, {}, has_window); };
    check(fresh(), "barrier", [](ref comm) { spancl::barrier(comm); });
    check(fresh(), "exchange_layout", [](ref comm) { (void)spancl::exchange_layout(comm, 1); });
    check(fresh(), "all_reduce_value",
          [](ref comm) { (void)spancl::all_reduce_value(comm, 1.0, spancl::maximum); });
    check(fresh(), "broadcast_value", [](ref comm) { (void)spancl::broadcast_value(comm, 1, 0); });
  }
  check(impatient(), "split", [](ref comm) { (void)spancl::split(comm, 0, 0); });
  check(impatient(), "waiting for ranks 2, 1",
        [](ref comm) { (void)spancl::new_group(comm, {0, 2, 1}); });
  check(impatient(), "the receive of 16 bytes from rank 2",
        [&](ref comm) { spancl::recv(comm, data, 2); });
  check(impatient({.checked = true}), "broadcast",
        [&](ref comm) { spancl::broadcast(comm, data, 1); });
}

TEST_CASE("a receive that timed out is never written", "[failures]") {
  const auto comm = impatient();
  ints data{comm.rank()};
  if (comm.rank() == 0) CHECK_THROWS_AS(spancl::recv(comm, data, 1), spancl::timeout_error);
  MPI_Barrier(world());
  if (comm.rank() == 1) spancl::send(comm, data, 0);
  end_together(comm);
  CHECK(data[0] == comm.rank());
}

TEST_CASE("a rank that throws is not waited for, and the others shrink", "[failures]") {
  ints data{1};
  try {
    const auto comm = borrow_world();
    spancl::all_reduce(comm, data, spancl::sum);
    if (comm.rank() == 1) throw std::logic_error("rank 1 gives up");
    CHECK_THAT(
        message_of<spancl::backend_error>([&] { spancl::all_reduce(comm, data, spancl::sum); }),
        ContainsSubstring("some rank has failed or has closed the communicator"));
    const auto rest = spancl::shrink(comm, {1});
    spancl::all_reduce(rest, data, spancl::sum);
    CHECK(data[0] == 6);
  } catch (const std::logic_error&) {
    CHECK(data[0] == 3);
  }
}

TEST_CASE("with a store, a timeout names the late rank", "[failures]") {
  const auto comm = impatient({}, new_store());
  if (comm.rank() != 1) {
    CHECK_THAT(message_of<spancl::timeout_error>([&] { spancl::barrier(comm); }),
               ContainsSubstring("rank 1") && ContainsSubstring("did not reach call 1"));
  }
  end_together(comm);
}

TEST_CASE("with a store, checked mode compares calls, in groups too", "[failures]") {
  const auto comm = spancl::mpi::borrow(world(), new_store(), {.timeout = 60s, .checked = true});
  const auto reversed = spancl::new_group(comm, {2, 1, 0}, "reversed");
  const auto copy = spancl::split(comm, 0, 0).value();
  for (const communicator* one : {&comm, &reversed, &copy}) {
    ints data(4, one->rank());
    CHECK_THAT(
        message_of<spancl::mismatch_error>([&] { spancl::broadcast(*one, data, one->rank()); }),
        ContainsSubstring("root"));
    CHECK(data == ints(4, one->rank()));
    spancl::broadcast(*one, data, 2);
    CHECK(data == ints(4, 2));
  }
  CHECK_THAT(message_of<spancl::mismatch_error>([&] {
               (void)spancl::mpi::borrow(world(), new_store(), {.checked = comm.rank() == 1});
             }),
             ContainsSubstring("checked mode on"));
}

TEST_CASE("checked mode needs no store", "[failures]") {
  const auto comm = spancl::mpi::borrow(world(), {.timeout = 60s, .checked = true});
  ints data(comm.rank() == 0 ? 3 : 5, comm.rank());
  const ints before = data;
  CHECK_THAT(message_of<spancl::mismatch_error>([&] { spancl::broadcast(comm, data, 0); }),
             ContainsSubstring("the counts are 3, 5, 5"));
  CHECK(data == before);

  const auto step = [&] {
    spancl::grouped(
        comm, [&] { spancl::broadcast(comm, std::span(data).first(3), comm.rank() == 1 ? 9 : 0); });
  };
  CHECK_THAT(message_of<spancl::error>(step), ContainsSubstring("root is 9"));
  CHECK(data == before);
  end_together(comm);
}

TEST_CASE("checked mode tells both ends of a transfer that their sizes differ", "[failures]") {
  const auto comm = spancl::mpi::borrow(world(), {.timeout = 60s, .checked = true});
  if (GENERATE(false, true)) spancl::barrier(comm);  // which makes the window
  ints data(comm.rank() == 0 ? 3 : 5);
  const auto step = [&] {
    comm.rank() == 0 ? spancl::send(comm, data, 1) : spancl::recv(comm, data, 0);
    spancl::barrier(comm);
  };
  if (comm.rank() < 2) {
    CHECK_THAT(message_of<spancl::mismatch_error>(step),
               ContainsSubstring("send of 3 int32") && ContainsSubstring("recv of 5 int32"));
  }
  end_together(comm);
}

TEST_CASE("the watchdog reports a rank that is stuck inside MPI", "[failures]") {
  const bool has_store = GENERATE(false, true);
  const auto comm = impatient({}, has_store ? new_store() : nullptr, false);
  std::FILE* const printed = std::tmpfile();
  const int usual = ::dup(STDERR_FILENO);
  ::dup2(::fileno(printed), STDERR_FILENO);
  ints data(1 << 20, comm.rank());  // too much for MPI to send ahead
  if (comm.rank() != 0) std::this_thread::sleep_for(1500ms);
  spancl::broadcast(comm, data, 0);
  ::dup2(usual, STDERR_FILENO);
  ::close(usual);

  std::string text(4096, '\0');
  std::rewind(printed);
  text.resize(std::fread(text.data(), 1, text.size(), printed));
  std::fclose(printed);
  if (comm.rank() == 0) {
    CHECK_THAT(text,
               ContainsSubstring(has_store ? "spancl: global ranks 1, 2 did not reach call 1"
                                           : "spancl: global rank 0 cannot finish call 1") &&
                   ContainsSubstring("broadcast of 1048576 int32 from root 0 at failures.cpp"));
  }
  CHECK(data.back() == 0);
  end_together(comm);
}

TEST_CASE("abort on another thread ends a wait", "[failures]") {
  const auto comm = borrow_world();
  ints data(1);
  if (comm.rank() == 0) {
    const std::jthread watchdog([&] {
      std::this_thread::sleep_for(100ms);
      comm.abort();
    });
    CHECK_THAT(message_of<spancl::backend_error>([&] { spancl::recv(comm, data, 1); }),
               ContainsSubstring("it was aborted"));
  }
  end_together(comm);
}

TEST_CASE("abort on another thread ends a collective in the window", "[failures]") {
  for (const named_call& one : rooted_and_pairwise_calls()) {
    CAPTURE(one.name);
    const auto comm = borrow_sharing_world();
    ints out(6);
    if (comm.rank() == 0) {
      const std::jthread watchdog([&] {
        std::this_thread::sleep_for(20ms);
        comm.abort();
      });
      CHECK_THAT(message_of<spancl::backend_error>([&] { one.receive(comm, out); }),
                 ContainsSubstring("it was aborted"));
    }
    end_together(comm);
  }
}

TEST_CASE("abort on another thread ends new_group", "[failures]") {
  const auto comm = borrow_world();
  if (comm.rank() == 0) {
    const std::jthread watchdog([&] {
      std::this_thread::sleep_for(100ms);
      comm.abort();
    });
    CHECK_THAT(message_of<spancl::backend_error>([&] { (void)spancl::new_group(comm, {0, 1}); }),
               ContainsSubstring("it was aborted"));
  }
  end_together(comm);
}

TEST_CASE("a communicator may outlive MPI_Finalize", "[failures]") {
  auto comm = borrow_world();
  const auto checked = spancl::mpi::borrow(MPI_COMM_WORLD, {.checked = true});
  auto early = spancl::new_group(comm, {2, 1, 0});
  spancl::communicator_cache cache(comm);
  ints data{1};
  spancl::all_reduce(comm, data, spancl::sum);
  spancl::all_reduce(cache.get({0, 1, 2}), data, spancl::sum);
  spancl::all_reduce(early, data, spancl::sum);
  if (comm.rank() == 0) early.close();

  const auto names_the_cause = ContainsSubstring("MPI_Finalize has been called");
  const auto finalize_in_a_group = [&] {
    spancl::grouped(checked, [&] {
      spancl::all_reduce(checked, data, spancl::sum);
      MPI_Finalize();
    });
  };
  CHECK_THAT(message_of<spancl::backend_error>(finalize_in_a_group), names_the_cause);

  const auto refusal = message_of<spancl::argument_error>;
  CHECK_THAT(refusal([&] { spancl::all_reduce(comm, data, spancl::sum); }), names_the_cause);
  CHECK_THAT(refusal([&] { spancl::barrier(comm); }), names_the_cause);
  CHECK_THAT(refusal([&] { (void)spancl::new_group(comm, {0, 1, 2}); }), names_the_cause);
  CHECK_THAT(refusal([&] { (void)borrow_world(); }), names_the_cause);
  CHECK(data[0] == 27);
  comm.abort();
  comm.close();
}
