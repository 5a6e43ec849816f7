// The spellings of the config file that release 0.1 loads. Add to them, but never change one:
// users have such files.

#include "support/scratch_directory.hpp"

#include <spancl/policies/yaml.hpp>

#include <catch2/catch_test_macros.hpp>

#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace {

using spancl::config;
using texts = std::vector<std::string>;

spancl::config_table load(std::string_view bytes) {
  const scratch_directory folder;
  std::ofstream(folder.path() + "/nccl.yaml", std::ios::binary) << bytes;
  return spancl::load_config(folder.path() + "/nccl.yaml");
}

/// Little-endian and big-endian, each after a byte-order mark.
texts in_utf16(std::u16string_view text) {
  texts both{"\xFF\xFE", "\xFE\xFF"};
  for (const unsigned unit : text) {
    both[0] += {static_cast<char>(unit), static_cast<char>(unit >> 8U)};
    both[1] += {static_cast<char>(unit >> 8U), static_cast<char>(unit)};
  }
  return both;
}

std::string ending_lines_with(std::string_view ending, std::string_view text) {
  std::string changed;
  for (const char letter : text) changed += letter == '\n' ? ending : std::string_view(&letter, 1);
  return changed;
}

void check_is_the_sample(const std::string& bytes) {
  CAPTURE(bytes);
  CHECK(load(bytes).for_group("dp") == config{.min_ctas = 4, .net_name = "IB"});
}

}  // namespace

TEST_CASE("version 1: every syntax loads with every line ending and encoding") {
  for (const char* const text : {
           "dp:\n  min_ctas: 4\n  net_name: IB",
           "# note\n\ndp:  # note\n  min_ctas: 4  # note\n\n  net_name: IB\n# note",
           "dp:\n    min_ctas :   4\t\n    net_name: IB \n\n\n",
           "%YAML 1.1\n---\ndp: !!map\n  min_ctas: !!int 4\n  net_name: !!str IB\n...\n",
           "---\n'dp':\n  \"min_ctas\": '4'\n  net_name: \"\\x49B\"\n---\n",
           "  dp: {min_ctas: 4, net_name: IB,}\n",
           "{\n\t\"dp\": {\"min_ctas\":4,\n \"net_name\":\"IB\"}\n}",
           "? dp\n: min_ctas: 4\n  net_name: >-\n    IB\n",
           "base: &base\n  min_ctas: 4\n  net_name: IB\ndp: *base\n",
           "a: &a {min_ctas: 4}\nb: &b {min_ctas: 1, net_name: IB}\ndp:\n  <<: [*a, *b]\n",
           "ctas: &n 4\npresets:\n  ib: &ib {net_name: IB}\ndp: {<<: *ib, min_ctas: *n}\n",
           "tp:\npp: {}\ncp: null\ndp:\n  min_ctas: 4\n  net_name: IB\n",
       }) {
    for (const char* const ending : {"\n", "\r\n", "\r"}) {
      const std::string bytes = ending_lines_with(ending, text);
      check_is_the_sample(bytes);
      check_is_the_sample("\xEF\xBB\xBF" + bytes);
      for (const auto& wide : in_utf16(std::u16string(bytes.begin(), bytes.end()))) {
        check_is_the_sample(wide);
      }
    }
  }
}

TEST_CASE("version 1: a comment may hold anything") {
  const std::string rest = "\ndp:\n  min_ctas: 4\n  net_name: IB\n";
  const std::u16string wide_rest(rest.begin(), rest.end());
  for (const char* const comment : {"# caf\xE9", "# caf\xC3\xA9 \xC2\xA0", "# \xFF\xFE \x7F"}) {
    check_is_the_sample(comment + rest);
  }
  // Letters that hold the bytes of CR, LF and NUL, a surrogate pair, and halves of one.
  for (const char16_t* const comment :
       {u"# \u0D0A \u0A0D \u010D \u0D00\u4E00", u"# \U0001F600", u"# \xD83D", u"# \xDE00"}) {
    for (const auto& bytes : in_utf16(comment + wide_rest)) check_is_the_sample(bytes);
  }
}

TEST_CASE("version 1: a converted file may have two byte-order marks") {
  check_is_the_sample(
      "\xEF\xBB\xBF\xEF\xBB\xBF"
      "dp: {min_ctas: 4, net_name: IB}");
  for (const auto& bytes : in_utf16(u"\uFEFFdp: {min_ctas: 4, net_name: IB}")) {
    check_is_the_sample(bytes);
  }
}

TEST_CASE("version 1: names are UTF-8, whatever the file is") {
  const std::string name = "\xC3\xA9\xC4\x8D\xE2\x82\xAC\xF0\x9F\x98\x80";
  CHECK(load(name + ":\n").unused_groups() == texts{name});
  for (const auto& bytes : in_utf16(u"\u00E9\u010D\u20AC\U0001F600:\n")) {
    CHECK(load(bytes).unused_groups() == texts{name});
  }
}

TEST_CASE("version 1: an empty file sets nothing") {
  for (const char* const bytes : {"", "\n", "# all off", "---\n", "{}", "~", "null", "\xEF\xBB\xBF",
                                  "\xFF\xFE", "\xFE\xFF"}) {
    CAPTURE(bytes);
    CHECK(load(bytes).entries().empty());
  }
}

TEST_CASE("version 1: numbers, truth values and names") {
  const auto option = [](const std::string& text) {
    CAPTURE(text);
    return load("dp:\n  " + text).for_group("dp");
  };
  for (const std::string& text : texts{"16", "+16", "\"16\"", "1_6", "16_", "0x10", "0x1_0", "0o20",
                                       "0b10000", "020", "+020", "'016'", "'0x10'", "!!str 016"}) {
    CHECK(option("max_ctas: " + text).max_ctas == 16);
  }
  CHECK(option("max_ctas: 08").max_ctas == 8);
  CHECK(option("traffic_class: -0").traffic_class == 0);
  CHECK(option("nvls_host_mode: 0x7fffFFFF").nvls_host_mode == 2147483647);
  for (const std::string& text :
       texts{"true", "True", "YES", "yEs", "on", "1", "'true'", "!!bool on"}) {
    CHECK(option("blocking: " + text).blocking == true);
  }
  for (const std::string& text : texts{"false", "FALSE", "no", "Off", "0", "\"false\""}) {
    CHECK(option("blocking: " + text).blocking == false);
  }
  CHECK(option("net_name: AWS Libfabric").net_name == "AWS Libfabric");
  CHECK(option("comm_name: '7'").comm_name == "7");
  CHECK(option("comm_name: 'no'").comm_name == "no");
}

TEST_CASE("version 1: every key") {
  const auto table = load(R"(dp: {
    min_ctas: 1, max_ctas: 2, cga_cluster_size: 3, net_name: a, is_high_priority_stream: yes,
    blocking: no, split_share: yes, traffic_class: 4, comm_name: b, collnet_enable: no,
    cta_policy: 1, shrink_share: yes, nvls_ctas: 5, n_channels_per_net_peer: 6,
    nvlink_centric_sched: no, graph_usage_mode: 2, num_rma_ctx: 7, max_p2p_peers: 8,
    graph_stream_ordering: yes, launch_order_implicit: no, num_rma_sig: 9, rma_eager_init: yes,
    host_cft_mode: 3, nvls_host_mode: 0})");
  CHECK(table.for_group("dp") == config{1,   2,     3,    "a",   true, false, true,  4,
                                        "b", false, 1,    true,  5,    6,     false, 2,
                                        7,   8,     true, false, 9,    true,  3,     0});
}
