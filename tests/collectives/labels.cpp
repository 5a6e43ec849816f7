// Where a call's label and its caller's line show, and how checked mode compares labels.

#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <memory>
#include <source_location>
#include <string>
#include <vector>

namespace fixture {
namespace {

struct label_log final : spancl::call_observer {
  void begin(const spancl::call_info& call) noexcept override { labels.emplace_back(call.label); }

  std::vector<std::string> labels;
};

void reduce_bucket(const communicator& comm, buffer<int>& bucket, int number,
                   std::source_location where = std::source_location::current()) {
  spancl::all_reduce(comm.labelled(text("bucket ", number)), bucket, spancl::sum, where);
}

}  // namespace

TEST_CASE("the history has each call's label, and the line that a wrapper passes on") {
  const communicator comm = spare_world("labelled");
  auto ones = upload<int>({1});
  // The second call from a file takes the fast path.
  for (int number = 0; number < 2; ++number) reduce_bucket(comm, ones, number);
  const std::string place = text(" at labels.cpp:", __LINE__ - 1, "\n");
  const auto kept = comm.labelled(std::string(30, 'x') + "\"\n");
  spancl::barrier(kept);
  spancl::barrier(kept.labelled(""));
  CHECK(download(ones) == ints{comm.size() * comm.size()});
  CHECK_THAT(comm.history(),
             Catch::Matchers::StartsWith(
                 text("call 1, all_reduce of 1 int32 with sum labelled \"bucket 0\"", place,
                      "call 2, all_reduce of 1 int32 with sum labelled \"bucket 1\"", place,
                      "call 3, barrier labelled \"", std::string(30, 'x'), "\\\"\\n\" at ")));
  CHECK_THAT(comm.history(), Catch::Matchers::ContainsSubstring("call 4, barrier at "));
  CHECK_THAT(refusal_of([&] { spancl::broadcast(comm.labelled("seed"), ones, -1); }),
             Catch::Matchers::StartsWith("broadcast labelled \"seed\" on \"labelled\" rank "));
}

TEST_CASE("an observer hears the label of every kind of call") {
  static_cast<void>(world());  // which starts MPI
  const auto log = std::make_shared<label_log>();
  const auto comm = another_world({.observer = log});
  const int n = comm.size();
  const auto in = upload(repeated<int>(n, 1));
  auto out = upload(repeated<int>(n, 0));
  spancl::all_to_all(comm.labelled("a"), in, out);
  spancl::send_recv(comm.labelled(std::string(999, 'b')), in, out, (comm.rank() + 1) % n,
                    (comm.rank() + n - 1) % n);
  CHECK(spancl::all_reduce_value(comm.labelled("c"), 1, spancl::sum) == n);
  CHECK(spancl::exchange_layout(comm.labelled("d"), 1).size() == n);
  CHECK(spancl::exchange_routing(comm.labelled("e"), repeated<int>(n, 1)).rank_count() == n);
  spancl::barrier(comm);
  for (std::string& label : log->labels) label = label.substr(0, 2);
  CHECK(log->labels == std::vector<std::string>{"a", "bb", "bb", "c", "d", "e", ""});
}

TEST_CASE("checked mode stops buckets that are reduced in different orders", "[pair]") {
  static_cast<void>(world());
  const auto comm = another_world({.checked = true});
  auto ones = upload<int>({1});
  using Catch::Matchers::ContainsSubstring;
  CHECK_THROWS_WITH(reduce_bucket(comm, ones, comm.rank() == 1 ? 7 : 3),
                    ContainsSubstring("with sum labelled \"bucket 3\" at labels.cpp") &&
                        ContainsSubstring("global rank 1 called all_reduce of 1 int32 with sum "
                                          "labelled \"bucket 7\""));
  CHECK(download(ones) == ints{1});
}

}  // namespace fixture
