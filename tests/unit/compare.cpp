// The summary of a call, its comparison, and the history that keeps it.

#include <spancl/detail/compare/calls.hpp>
#include <spancl/detail/state/history.hpp>

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <cstddef>
#include <memory>
#include <string>
#include <vector>

namespace comparing {

using spancl::detail::call_summary;
using spancl::detail::op_code;
using spancl::detail::operation;
using spancl::detail::past_call;
using spancl::detail::scalar;

constexpr call_summary sum{
    .kind = operation::all_reduce, .op = op_code::sum, .type = scalar::float32, .count = 8};
constexpr std::array global_ranks{4, 6};
const spancl::detail::named_group group{"\"tp\"", global_ranks};

TEST_CASE("each field of a collective's summary is compared, summed and kept", "[compare]") {
  std::vector<call_summary> others(9, sum);
  others[0].kind = operation::reduce;
  others[1].op = op_code::maximum;
  others[2].type = scalar::int32;
  others[3].route = spancl::strategy::send_recv;
  others[4].lanes = 100000;
  others[5].root = -1;
  others[6].count = std::size_t{1} << 40U;
  others[7].shape = ~std::size_t{0};
  others[8].label = spancl::detail::label_id{77};
  CHECK(agree(sum, sum));
  for (const call_summary& other : others) {
    CHECK(!agree(sum, other));
    CHECK(checksum_term(sum) != checksum_term(other));
    CHECK(call_summary::of(other.to_words()) == other);
  }
}

TEST_CASE("collectives that differ are named with their ranks and lines", "[compare]") {
  const past_call first{3, sum, "a.cu:1"};
  past_call second{3, sum, "b.cu:2"};
  const std::array<spancl::detail::rank_call, 2> versions{{{0, &first}, {1, &second}}};
  CHECK(compare_calls(versions, group).empty());
  second.what.count = 9;
  CHECK(compare_calls(versions, group) ==
        "the ranks disagree about call 3 on \"tp\":\n"
        "  global rank 4 (rank 0 there) called all_reduce of 8 float32 with sum at a.cu:1\n"
        "  global rank 6 (rank 1 there) called all_reduce of 9 float32 with sum at b.cu:2\n"
        "  the counts are 8, 9");
}

TEST_CASE("the ends of a transfer agree if they move the same numbers", "[compare]") {
  const past_call send{
      0,
      {.kind = operation::send, .type = scalar::float32, .lanes = 4, .peer = 1, .count = 2},
      "a.cu:1"};
  past_call recv{7, {.kind = operation::recv, .type = scalar::float32, .count = 8}, "b.cu:2"};
  CHECK(compare_calls(recv, send, group).empty());
  CHECK(checksum_term(send.what) == checksum_term(recv.what));
  recv.what.type = scalar::int32;
  CHECK(compare_calls(recv, send, group) ==
        "the ranks disagree about a transfer on \"tp\":\n"
        "  global rank 4 (rank 0 there) called send of 2 float32[4] to rank 1 at a.cu:1\n"
        "  global rank 6 (rank 1 there) called recv of 8 int32 from rank 0 at b.cu:2");
}

TEST_CASE("the names of source files are found again, however many there are", "[compare]") {
  const auto names = std::make_unique<spancl::detail::file_names>();
  // Each shared object, and often each file, has its own copy of a header's path.
  std::vector<std::string> paths(1000);
  for (std::size_t at = 0; at < paths.size(); ++at) {
    paths[at] = "model/layers/" + std::to_string(at % 300) + ".cu";
  }
  for (std::size_t at = 0; at < paths.size(); ++at) {
    REQUIRE(!names->find(paths[at].c_str()));
    const auto name = names->add(paths[at].c_str());
    REQUIRE((*names)[name] == std::to_string(at % 300) + ".cu");
    REQUIRE(names->find(paths[at].c_str()) == name);
    if (at < 100) REQUIRE((*names)[names->find(paths[0].c_str()).value()] == std::string("0.cu"));
  }
}

}  // namespace comparing
