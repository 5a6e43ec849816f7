#include <spancl/core/config.hpp>
#include <spancl/core/error.hpp>
#include <spancl/policies/yaml.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <unistd.h>
#include <yaml-cpp/yaml.h>

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace {

using spancl::config;
using spancl::config_table;
using spancl::detail::concat;
using names = std::vector<std::string>;

config_table load(std::string_view bytes) {
  std::string folder = std::filesystem::temp_directory_path() / "spancl-yaml-XXXXXX";
  REQUIRE(::mkdtemp(folder.data()) != nullptr);
  const auto remove = [](const std::string* path) { std::filesystem::remove_all(*path); };
  const std::unique_ptr<std::string, decltype(remove)> cleanup(&folder, remove);
  std::ofstream(folder + "/nccl.yaml", std::ios::binary) << bytes;
  return spancl::load_config(folder + "/nccl.yaml");
}

config load_dp(std::string_view option) {
  return load(concat("dp:\n  ", option, "\n")).for_group("dp");
}

auto says(const std::string& words) {
  return Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(words));
}

void check_refused(std::string_view bytes, const std::string& words) {
  CAPTURE(bytes.substr(0, 200));
  CHECK_THROWS_MATCHES(load(bytes), spancl::config_error, says(words));
}

std::string utf16(std::u16string_view text, bool little_endian) {
  std::string bytes;
  for (const unsigned unit : text) {
    bytes += static_cast<char>(little_endian ? unit : unit >> 8U);
    bytes += static_cast<char>(little_endian ? unit >> 8U : unit);
  }
  return bytes;
}

std::string repeat(std::string_view text, std::size_t times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

constexpr std::string_view sample = R"(# Options per process group
small: &small
  min_ctas: 1
  max_ctas: 2
dp:
  cga_cluster_size: 4
  min_ctas: 4
  net_name: socket
  is_high_priority_stream: yes
pp:
  <<: *small
  net_name: "IB"
tp_exp: {max_ctas: 32}
)";

}  // namespace

TEST_CASE("load_config reads NeMo's format", "[yaml]") {
  const config_table table = load(sample);
  CHECK(table.for_group("dp") == config{.min_ctas = 4,
                                        .cga_cluster_size = 4,
                                        .net_name = "socket",
                                        .is_high_priority_stream = true});
  CHECK(table.for_group("pp") == config{.min_ctas = 1, .max_ctas = 2, .net_name = "IB"});
  CHECK(table.for_group("tp") == config{});
  CHECK(table.unused_groups() == names{"small", "tp_exp"});
}

TEST_CASE("every key sets the field of its name", "[yaml]") {
#define CHECK_KEY(key, value) CHECK(load_dp(#key ": " #value) == config{.key = (value)})
  CHECK_KEY(min_ctas, 2);
  CHECK_KEY(max_ctas, 2);
  CHECK_KEY(cga_cluster_size, 2);
  CHECK_KEY(net_name, "IB");
  CHECK_KEY(is_high_priority_stream, true);
  CHECK_KEY(blocking, false);
  CHECK_KEY(split_share, true);
  CHECK_KEY(traffic_class, 2);
  CHECK_KEY(comm_name, "7");
  CHECK_KEY(collnet_enable, true);
  CHECK_KEY(cta_policy, 2);
  CHECK_KEY(shrink_share, true);
  CHECK_KEY(nvls_ctas, 2);
  CHECK_KEY(n_channels_per_net_peer, 2);
  CHECK_KEY(nvlink_centric_sched, true);
  CHECK_KEY(graph_usage_mode, 2);
  CHECK_KEY(num_rma_ctx, 2);
  CHECK_KEY(max_p2p_peers, 2);
  CHECK_KEY(graph_stream_ordering, false);
  CHECK_KEY(launch_order_implicit, true);
  CHECK_KEY(num_rma_sig, 2);
  CHECK_KEY(rma_eager_init, true);
  CHECK_KEY(host_cft_mode, 2);
  CHECK_KEY(nvls_host_mode, 2);
#undef CHECK_KEY
}

TEST_CASE("one config reads the same however it was typed and saved", "[yaml]") {
  for (const std::string& bytes :
       names{"dp:\n  min_ctas: 4\n  net_name: IB",
             "# note\r\ndp:\r\n  min_ctas: 4  # note\r\n\r\n  net_name: IB\r\n",
             "# note\rdp:\r  min_ctas: 4\r  net_name: IB\r",
             "\xEF\xBB\xBF# note\ndp:\n  min_ctas: 4\n  net_name: IB\n",
             "# caf\xE9, in Latin-1\ndp:\n    min_ctas :   4\t\n    net_name: IB \n",
             "%YAML 1.1\n---\ndp:\n  min_ctas: !!int 4\n  net_name: !!str IB\n...\n",
             "---\n'dp':\n  \"min_ctas\": '4'\n  net_name: 'IB'\n---\n",
             "  dp: {min_ctas: 4, net_name: IB,}\n",
             "{\n\t\"dp\": {\"min_ctas\":4, \"net_name\":\"IB\"}\n}",
             utf16(u"\uFEFFdp:\r\n  min_ctas: 4\r\n  net_name: IB\r\n", true),
             utf16(u"\uFEFFdp:\n  min_ctas: 4\n  net_name: IB\n", false)}) {
    CAPTURE(bytes);
    CHECK(load(bytes).for_group("dp") == config{.min_ctas = 4, .net_name = "IB"});
  }
  CHECK(load(utf16(u"\uFEFF\u00E9\u20AC\U0001F600:\n", true)).unused_groups() ==
        names{"\xC3\xA9\xE2\x82\xAC\xF0\x9F\x98\x80"});
}

TEST_CASE("no setting is lost after a comment or a byte-order mark", "[yaml]") {
  const config wanted{.max_ctas = 2};
  CHECK(load("dp:  # note\r  max_ctas: 2  # note\r").for_group("dp") == wanted);
  CHECK(load("\uFEFF\uFEFF\uFEFFdp: {max_ctas: 2}").for_group("dp") == wanted);
  for (const bool little_endian : {false, true}) {
    for (const std::u16string& start : std::vector<std::u16string>{
             u"\uFEFF", u"# note\r", u"# \xD83D\r\n", u"# \xD83D\xD83D\n", u"# \xDE00\xD83D x\n",
             u"#" + std::u16string(400'000, u'\xD83D') + u"\n"}) {
      const std::u16string text = u"\uFEFF" + start + u"dp: {max_ctas: 2}  # \xD83D";
      CHECK(load(utf16(text, little_endian)).for_group("dp") == wanted);
    }
    CHECK(load(utf16(u"\uFEFFdp:\xD83D\n  max_ctas: 2\n", little_endian)).for_group("dp") ==
          wanted);
  }
}

TEST_CASE("a mistake in a UTF-16 file is explained as in UTF-8", "[yaml]") {
  for (const bool little_endian : {false, true}) {
    check_refused(utf16(u"\uFEFFdp:\r  min_ctas:\u00A04\r  max_ctas: 8\r", little_endian),
                  "line 2 contains a no-break space");
    check_refused(utf16(u"\uFEFF# \u0D0A\r\ndp:\r\x04pp:\n", little_endian),
                  ":3: found the control character 4");
    check_refused(utf16(u"\uFEFFdp: {max_ctas: 3\xDE00}", little_endian),
                  "max_ctas is \"3\uFFFD\"");
  }
}

TEST_CASE("an empty file or group sets nothing", "[yaml]") {
  for (const char* const bytes : {"", "\n", "# all off", "---\n", "{}", "~", "\xEF\xBB\xBF"}) {
    CAPTURE(bytes);
    CHECK(load(bytes).entries().empty());
  }
  const config_table table = load("dp:\n  # min_ctas: 4\npp: {}\non: null\n8:");
  CHECK(table.unused_groups() == names{"dp", "pp", "on", "8"});
  for (const auto& entry : table.entries()) CHECK(entry.settings == config{});
}

TEST_CASE("numbers and truth values are spelt as for PyYAML", "[yaml]") {
  for (const char* const text : {"16", "+16", "\"16\"", "1_6", "0x10", "0b10000", "020", "'016'"}) {
    CAPTURE(text);
    CHECK(load_dp(concat("max_ctas: ", text)).max_ctas == 16);
  }
  CHECK(load_dp("max_ctas: 08").max_ctas == 8);
  for (const char* const text : {"true", "True", "YES", "on", "1", "'true'"}) {
    CHECK(load_dp(concat("blocking: ", text)).blocking == true);
  }
  for (const char* const text : {"false", "FALSE", "no", "Off", "0", "\"false\""}) {
    CHECK(load_dp(concat("blocking: ", text)).blocking == false);
  }
}

TEST_CASE("anchors and merge keys work as in PyYAML", "[yaml]") {
  const config_table table = load(R"(
a: &a {min_ctas: 1, max_ctas: &two 2}
b: &b {max_ctas: 8, cga_cluster_size: *two}
alias: *a
own_key_wins: {max_ctas: 3, <<: *a}
first_of_list_wins: {<<: [*a, *b]}
last_merge_wins: &chain {<<: *a, <<: *b}
nested: {<<: *chain, min_ctas: 5}
<<: {merged_group: *b, a: *b}
)");
  CHECK(table.for_group("alias") == config{.min_ctas = 1, .max_ctas = 2});
  CHECK(table.for_group("a") == table.for_group("alias"));
  CHECK(table.for_group("own_key_wins") == config{.min_ctas = 1, .max_ctas = 3});
  CHECK(table.for_group("first_of_list_wins") ==
        config{.min_ctas = 1, .max_ctas = 2, .cga_cluster_size = 2});
  CHECK(table.for_group("last_merge_wins").max_ctas == 8);
  CHECK(table.for_group("nested") == config{.min_ctas = 5, .max_ctas = 8, .cga_cluster_size = 2});
  CHECK(table.for_group("merged_group") == config{.max_ctas = 8, .cga_cluster_size = 2});
}

TEST_CASE("a key that only defines anchors is no group", "[yaml]") {
  const config_table table = load(R"(
ctas: &n 8
presets:
  small: &small {min_ctas: 2}
  spare: &spare {min_ctas: 4}
dp: {<<: *small, max_ctas: *n}
)");
  CHECK(table.unused_groups() == names{"dp"});
  CHECK(table.for_group("dp") == config{.min_ctas = 2, .max_ctas = 8});
  check_refused("ctas: &n 8\ndp: *n\n", R"(:2: group "dp": expected options)");
}

TEST_CASE("a misspelt or repeated key gives the file, line and group", "[yaml]") {
  check_refused("tp:\ndp:\r\n  min_ctas: 1\r\n  max_cats: 4\r\n",
                R"(nccl.yaml:4: group "dp": unknown key "max_cats"; did you mean "max_ctas"?)");
  check_refused("dp: {minCTAs: 4}", R"(did you mean "min_ctas")");
  check_refused("dp: {cga: 4}", R"(did you mean "cga_cluster_size")");
  check_refused("dp: {high_priority: no}", R"(did you mean "is_high_priority_stream")");
  check_refused("dp: {min_ctas:4}", R"(write "min_ctas: VALUE")");
  check_refused("dp:\n  min_ctas: 1\n  'min_ctas': 2\n",
                R"(:3: group "dp": key "min_ctas" is repeated; it is first on line 2)");
  check_refused("dp:\npp:\ndp:\n", R"(:3: group "dp" is repeated; it is first on line 1)");
}

TEST_CASE("a wrong type or range gives the file, line and group", "[yaml]") {
  for (const char* const option :
       {"max_ctas: many",  "max_ctas: 4.0",       "max_ctas: 1e1",        "max_ctas: 4,",
        "max_ctas: true",  "max_ctas:",           "max_ctas: [4]",        "max_ctas: {a: 4}",
        "max_ctas: 0",     "max_ctas: -1",        "max_ctas: 4294967300", "max_ctas: 0x",
        "max_ctas: -0x-4", "cga_cluster_size: 9", "blocking: 2",          "blocking: y",
        "net_name: 4",     "net_name: no",        "net_name: ''",         R"(net_name: "I\0B")"}) {
    const std::string_view key = std::string_view(option).substr(0, std::string(option).find(':'));
    check_refused(concat("dp:\n  ", option, "\n\npp:\n"),
                  concat(R"(nccl.yaml:2: group "dp": )", key, " is "));
  }
  check_refused("a: &a\n  min_ctas: 8\ndp:\n  <<: *a\n  max_ctas: 4\n",
                R"(group "dp": min_ctas is 8, but max_ctas is only 4)");
  check_refused("dp: 4\n", R"(:1: group "dp": expected options)");
  check_refused("dp:\n  - min_ctas: 4\n", "found a list");
  check_refused("dp:\nmin_ctas: 4\n", ":2: min_ctas must be indented");
  check_refused("- dp\n", ":1: expected a map from group names");
  check_refused("dp:\n  <<: 4\n", R"(:2: group "dp": << takes a map)");
  check_refused("dp: !include other.yaml\n", R"(the tag "!include" is not supported)");
  check_refused("[dp, pp]: {}\n", ":1: a key must be a name");
}

TEST_CASE("bad syntax names its cause and never skips settings", "[yaml]") {
  check_refused("dp:\n\tmin_ctas: 4\n", "line 2 is indented with a tab");
  check_refused("dp:\n  min_ctas:4\n  max_ctas: 8\n", "line 2 needs a colon and a space");
  check_refused("dp:\n  min_ctas:\u00A04\n  max_ctas: 8\n", "line 2 contains a no-break space");
  check_refused("dp:\n\uFEFFpp:\n", ":2: \"\uFEFFpp\" contains a byte-order mark");
  check_refused("dp:\n  net_name: \u201CIB\u201D\n", "a curly quote");
  check_refused("```yaml\ndp:\n```\n", "line 1 is a Markdown fence");
  check_refused("dp:\n  net_name: \"IB\npp:\n  max_ctas: 2\n",
                R"(:2: group "dp": invalid YAML: this quote is never closed)");
  check_refused("dp: {min_ctas: 4\n", "nccl.yaml:1: invalid YAML");
  check_refused("dp: *missing\n", "nccl.yaml:1: invalid YAML");
  check_refused("dp:\n---\npp:\n", ":3: a second document");
  check_refused("  dp:\npp:\n", "nccl.yaml:2: ");
  check_refused("dp:\n\x04pp:\n", ":2: found the control character 4");
  check_refused(utf16(u"dp:\n", true), "save the file as UTF-8");
  check_refused(utf16(u"\uFEFFdp:\n", true) + "x", "cut short");
  check_refused(",", "nccl.yaml:1: invalid YAML");
}

TEST_CASE("a file that cannot be read is an error", "[yaml]") {
  CHECK_THROWS_MATCHES(spancl::load_config("no/such.yaml"), spancl::config_error,
                       says(R"(cannot read the config file "no/such.yaml": No such file)"));
  CHECK_THROWS_MATCHES(spancl::load_config("."), spancl::config_error, says("Is a directory"));
}

TEST_CASE("oversized, deep and self-referring input is refused", "[yaml]") {
  const std::string full = "#" + std::string((std::size_t{1} << 20U) - 1, ' ');
  CHECK(load(full).entries().empty());
  check_refused(full + " ", "over the limit of 1 MiB");
  CHECK(load_dp("net_name: " + repeat("x", 256)).net_name == repeat("x", 256));
  check_refused("dp: {net_name: " + repeat("x", 257) + "}", "over the limit of 256 bytes");
  check_refused(repeat("[", 10'000), "over the limit of 16 levels");
  for (const char* mark : {"[", "{", ","}) {
    check_refused("\n[" + repeat(mark, 1'000'000), ":2: brackets and commas are over the limit");
    CHECK(load("dp: {} # " + repeat(mark, 1'000'000)).entries().size() == 1);
  }
  check_refused(repeat("- ", 10'000), "over the limit of 16 levels");
  check_refused("dp: &a\n  <<: *a\n", R"(:2: group "dp": this alias refers to itself)");
  check_refused("&a {dp: {min_ctas: [*a]}}", "refers to itself");

  std::string wide = "a: &a {";
  for (int i = 0; i < 500; ++i) wide += concat("k", i, ": 1, ");
  check_refused(wide + "}\ndp: {<<: [" + repeat("*a, ", 201) + "]}", "limit of 100000 keys");

  // Expanding these aliases would take 2^64 steps.
  std::string doubling = "g0: &g0 {min_ctas: 3}\n";
  for (int i = 1; i <= 64; ++i) {
    doubling += concat("g", i, ": &g", i, " {<<: [*g", i - 1, ", *g", i - 1, "]}\n");
  }
  CHECK(load(doubling).for_group("g64") == config{.min_ctas = 3});
}

TEST_CASE("a damaged file loads or is a config_error that names it", "[yaml]") {
  std::mt19937 random(11);
  constexpr std::string_view marks = " \t\r\n:,-\"'{}[]&*#!|>?%<\\";
  for (int round = 0; round < 300; ++round) {
    std::string bytes(sample);
    for (int edit = 0; edit < 2; ++edit) {
      const std::size_t at = random() % bytes.size();
      const std::size_t removed = random() % 3;
      bytes.replace(at, removed, 1, marks[random() % marks.size()]);
    }
    CAPTURE(bytes);
    try {
      const config_table table = load(bytes);
      CHECK(table.for_group("absent") == config{});
    } catch (const spancl::config_error& failure) {
      CHECK_THAT(failure.what(), Catch::Matchers::ContainsSubstring("nccl.yaml:"));
    }
  }
}

TEST_CASE("the files in SPANCL_TEST_CONFIG_DIR load with all their values", "[yaml]") {
  const char* const folder = std::getenv("SPANCL_TEST_CONFIG_DIR");
  if (folder == nullptr) SKIP("SPANCL_TEST_CONFIG_DIR does not name a folder of NeMo config files");
  int files = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".yaml") continue;
    ++files;
    CAPTURE(file.path());
    const config_table table = spancl::load_config(file.path());
    for (const auto& group : YAML::LoadFile(file.path())) {
      const config got = table.for_group(group.first.Scalar());
      const YAML::Node& options = group.second;
      CHECK(got.min_ctas.value_or(-1) == options["min_ctas"].as<int>(-1));
      CHECK(got.max_ctas.value_or(-1) == options["max_ctas"].as<int>(-1));
      CHECK(got.cga_cluster_size.value_or(-1) == options["cga_cluster_size"].as<int>(-1));
      CHECK(got.net_name.value_or("") == options["net_name"].as<std::string>(""));
    }
    CHECK(table.unused_groups().empty());
  }
  CHECK(files > 0);
}
