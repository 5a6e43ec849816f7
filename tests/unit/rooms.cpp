// Whom a job's server lets at which keys.

#include "fuzz/store_fuzz.hpp"

#include <catch2/catch_test_macros.hpp>

#include <list>
#include <string>
#include <utility>
#include <vector>

namespace {

using store_fuzz::frame_kind;
namespace detail = spancl::detail;
using session = detail::store_session;

struct server {
  detail::store_service service{"job", detail::store_clients::ranks, 1000};
  std::list<session> clients;

  /// The replies since the last call: a value or the cause of a refusal, or "absent".
  static std::string heard_by(session& client) {
    std::string all;
    const std::string output = std::exchange(client.output, {});
    for (std::string_view rest = output; const auto reply = detail::parse_frame(rest);) {
      all += reply->kind == frame_kind::absent ? "absent" : reply->value;
      rest.remove_prefix(reply->size());
    }
    return all;
  }

  std::string send(session& client, const std::string& bytes) {
    client.input = bytes;
    service.process(client);
    return heard_by(client);
  }

  std::string ask(session& client, frame_kind kind, std::int64_t number,
                  std::string_view value = {}) {
    return send(client, store_fuzz::encode({kind, 1, number, "key", value}));
  }

  session& come(int rank, int pid, const char* meeting = "world") {
    const detail::rank_claim claim{meeting, rank, std::to_string(pid), {"host", pid}};
    CHECK(send(clients.emplace_back(), store_fuzz::hello("job", claim)).empty());
    return clients.back();
  }
};

struct two_ranks : server {
  session& first = come(0, 10);
  session& second = come(1, 11);
};

struct running_job : two_ranks {
  running_job() {
    CHECK(ask(first, frame_kind::seal, 2).empty());
    CHECK(ask(second, frame_kind::get, 1).empty());
  }
};

}  // namespace

TEST_CASE_METHOD(running_job, "once the ranks have met, no other client reaches their keys") {
  CHECK(send(clients.emplace_back(), store_fuzz::hello("job")) ==
        "it lets in only the ranks of its job");
  CHECK(clients.back().must_close);

  ask(first, frame_kind::set, 0, "theirs");
  CHECK(heard_by(second) == "theirs");
  for (session* other : {&come(1, 11), &come(2, 12), &come(0, 10, "other")}) {
    ask(*other, frame_kind::erase, 0);
    CHECK(ask(*other, frame_kind::get, 0) == "absent");
    CHECK(ask(*other, frame_kind::set, 0, std::string(800, 'x')).empty());
  }
  CHECK(ask(second, frame_kind::get, 0) == "theirs");
  CHECK(ask(second, frame_kind::set, 0, std::string(800, 'y')).empty());
}

TEST_CASE_METHOD(two_ranks, "a client that only listens cannot stay in the room") {
  std::string conflict = R"(process 12 on "host" claims rank 2 in a job of 2)";
  int rank = 2;
  SECTION("with a rank that the job lacks") {}
  SECTION("with another's rank") {
    conflict = "more than one process claims rank 1: process 1";
    rank = 1;
  }
  session& listener = come(rank, 12);
  ask(listener, frame_kind::get, 1);
  CHECK(ask(first, frame_kind::seal, 2).starts_with(conflict));
  CHECK(heard_by(listener).starts_with(conflict));
  CHECK(ask(second, frame_kind::set, 0, "id").starts_with(conflict));

  session& again = come(0, 10);
  come(1, 11);
  CHECK(ask(again, frame_kind::seal, 2).empty());
}

TEST_CASE_METHOD(running_job, "a second claimant is refused once the first shows that it lives") {
  session& rival = come(1, 12);
  CHECK(ask(rival, frame_kind::get, 1).empty());
  CHECK(heard_by(second) == "absent");
  ask(second, frame_kind::get, 1);
  const std::string both = R"(more than one process claims rank 1: process 11 on "host" and )"
                           R"(process 12 on "host", which is refused)";
  CHECK(heard_by(rival) == both);
  CHECK(service.take_reports() == std::vector{both});

  come(1, 11);
  CHECK(ask(come(0, 10), frame_kind::seal, 2).empty());
}

TEST_CASE_METHOD(running_job, "a silent rank can be replaced, and survivors can change numbers") {
  SECTION("replaced") {
    come(1, 12);
    CHECK(ask(come(0, 10), frame_kind::seal, 2).empty());
  }
  SECTION("renumbered") {
    come(1, 10);
    ask(second, frame_kind::get, 1);
    CHECK(ask(come(0, 11), frame_kind::seal, 2).empty());
  }
  CHECK(service.take_reports().empty());
}
