#include <spancl/core/config.hpp>
#include <spancl/core/error.hpp>
#include <spancl/nccl/detail/config.hpp>
#include <spancl/policies/config.hpp>
#include <spancl/policies/config_overrides.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nccl.h>
#include <unistd.h>

#include <climits>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <type_traits>
#include <vector>

namespace {

using spancl::config;
using spancl::config_table;
using spancl::setting;
using spancl::detail::native_config;
using names = std::vector<std::string>;

constexpr int newest = NCCL_VERSION(2, 32, 3);

struct own_policy {
  int ctas = 0;
  [[nodiscard]] config for_group(std::string_view /*group*/) const { return {.max_ctas = ctas}; }
};

static_assert(spancl::config_policy<spancl::default_config>);
static_assert(spancl::config_policy<spancl::static_config<>>);
static_assert(spancl::config_policy<config_table>);
static_assert(spancl::config_policy<own_policy>);
static_assert(!spancl::config_policy<config>);
static_assert(!std::is_move_constructible_v<native_config>);

auto says(const std::string& words) {
  return Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(words));
}

void check_refused(const config& settings, int version, const std::string& words) {
  CHECK_THROWS_MATCHES(native_config(settings, "dp", version), spancl::config_error, says(words));
}

/// With one field set, `member` must get `value` while the common fields stay unset.
void check_reaches(const config& settings, int ncclConfig_t::* member, int value) {
  native_config native(settings, "", newest);
  ncclConfig_t& got = *native.get();
  CHECK(got.*member == value);
  got.*member = NCCL_CONFIG_UNDEF_INT;
  CHECK(got.blocking == NCCL_CONFIG_UNDEF_INT);
  CHECK(got.maxCTAs == NCCL_CONFIG_UNDEF_INT);
  CHECK(got.netName == nullptr);
}

class scoped_variable {
 public:
  /// A null `value` unsets the variable.
  scoped_variable(const char* name, const char* value) : name_(name) {
    if (const char* const old = std::getenv(name)) old_ = old;
    set(value);
  }
  scoped_variable(const scoped_variable&) = delete;
  scoped_variable(scoped_variable&&) = delete;
  scoped_variable& operator=(const scoped_variable&) = delete;
  scoped_variable& operator=(scoped_variable&&) = delete;
  ~scoped_variable() { set(old_ ? old_->c_str() : nullptr); }

  void set(const char* value) const {
    if (value != nullptr) {
      ::setenv(name_, value, 1);
    } else {
      ::unsetenv(name_);
    }
  }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

template <class Settings>
names list_overrides(const Settings& settings) {
  names lines;
  for (const auto& [group, field, variable, value, source] : overridden_settings(settings)) {
    lines.push_back(
        spancl::detail::concat(group, ".", field, " ", variable, "=", value, " ", source));
  }
  return lines;
}

}  // namespace

TEST_CASE("default_config and static_config answer for every group", "[config]") {
  CHECK(spancl::default_config::for_group("dp") == config{});
  using tuned = spancl::static_config<setting<&config::max_ctas, 8U>, setting<&config::min_ctas, 2>,
                                      setting<&config::net_name, "IB">,
                                      setting<&config::is_high_priority_stream, true>>;
  CHECK(tuned::for_group("any") ==
        config{.min_ctas = 2, .max_ctas = 8, .net_name = "IB", .is_high_priority_stream = true});
}

TEST_CASE("config_table looks groups up by exact name and lists the unused", "[config]") {
  const config_table table{{"tp", {.max_ctas = 8}}, {"dp", {.min_ctas = 4}}, {"ebmd", {}}};
  CHECK(table.entries().size() == 3);
  CHECK(table.for_group("DP") == config{});
  CHECK(table.unused_groups() == names{"tp", "dp", "ebmd"});

  config_table child;
  CHECK(child.for_group("dp") == config{});
  CHECK(child.unused_groups().empty());
  child = table;
  CHECK(child.for_group("dp") == config{.min_ctas = 4});
  CHECK(table.unused_groups() == names{"tp", "ebmd"});
}

TEST_CASE("copies of a config_table share their record across threads", "[config]") {
  std::vector<config_table::entry> entries(5);
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].group = std::to_string(i);
  const config_table table(entries);
  std::vector<std::thread> threads(4);
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::thread([table, i] {
      static_cast<void>(table.for_group(std::to_string(i)));
      static_cast<void>(table.unused_groups());
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(table.unused_groups() == names{"4"});
}

TEST_CASE("config_table refuses a repeated group and a bad value", "[config]") {
  CHECK_THROWS_MATCHES((config_table{{"dp", {}}, {"dp", {}}}), spancl::config_error,
                       says(R"("dp": the group is listed twice)"));
  CHECK_THROWS_MATCHES((config_table{{"pp", {.max_ctas = 0}}}), spancl::config_error,
                       says(R"("pp": max_ctas is 0)"));
}

TEST_CASE("every field reaches its member of ncclConfig_t", "[config]") {
  check_reaches({.max_ctas = 9}, &ncclConfig_t::maxCTAs, 9);
  check_reaches({.cga_cluster_size = 0}, &ncclConfig_t::cgaClusterSize, 0);
  check_reaches({.is_high_priority_stream = true}, &ncclConfig_t::minCTAs, NCCL_CONFIG_UNDEF_INT);
  check_reaches({.blocking = false}, &ncclConfig_t::blocking, 0);
  check_reaches({.split_share = true}, &ncclConfig_t::splitShare, 1);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 26, 0)
  check_reaches({.traffic_class = 5}, &ncclConfig_t::trafficClass, 5);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  check_reaches({.collnet_enable = true}, &ncclConfig_t::collnetEnable, 1);
  check_reaches({.cta_policy = 1}, &ncclConfig_t::CTAPolicy, NCCL_CTA_POLICY_EFFICIENCY);
  check_reaches({.shrink_share = true}, &ncclConfig_t::shrinkShare, 1);
  check_reaches({.nvls_ctas = 6}, &ncclConfig_t::nvlsCTAs, 6);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
  check_reaches({.n_channels_per_net_peer = 64}, &ncclConfig_t::nChannelsPerNetPeer, 64);
  check_reaches({.nvlink_centric_sched = true}, &ncclConfig_t::nvlinkCentricSched, 1);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 0)
  check_reaches({.graph_usage_mode = 2}, &ncclConfig_t::graphUsageMode, 2);
  check_reaches({.num_rma_ctx = 3}, &ncclConfig_t::numRmaCtx, 3);
  check_refused({.num_rma_ctx = 0}, NCCL_VERSION(2, 30, 4), "num_rma_ctx = 0 needs NCCL 2.30.7");
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 7)
  check_reaches({.max_p2p_peers = 7}, &ncclConfig_t::maxP2pPeers, 7);
  check_reaches({.graph_stream_ordering = false}, &ncclConfig_t::graphStreamOrdering, 0);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 31, 0)
  check_reaches({.launch_order_implicit = true}, &ncclConfig_t::launchOrderImplicit, 1);
  check_reaches({.num_rma_sig = 4}, &ncclConfig_t::numRmaSig, 4);
  check_reaches({.rma_eager_init = true}, &ncclConfig_t::rmaEagerInit, 1);
  check_reaches({.host_cft_mode = 3}, &ncclConfig_t::hostCftMode, ncclHostCftFallback);
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 32, 0)
  check_reaches({.nvls_host_mode = INT_MAX}, &ncclConfig_t::nvlsHostMode, ncclNvlsHostModeDisable);
#else
  check_refused({.nvls_host_mode = INT_MAX}, newest,
                "nvls_host_mode needs NCCL 2.32 or later, but this program was compiled with 2.");
#endif
}

TEST_CASE("native_config owns its strings and names the communicator", "[config]") {
  native_config native(config{.net_name = "a-plugin-with-a-long-name"},
                       std::string("a-group-with-a-long-name"), newest);
  CHECK(std::string(native.get()->netName) == "a-plugin-with-a-long-name");
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  CHECK(std::string(native.get()->commName) == "a-group-with-a-long-name");
  CHECK(std::string(native_config({.comm_name = "mine"}, "dp", newest).get()->commName) == "mine");
#endif
  CHECK_NOTHROW(native_config({}, "dp", NCCL_VERSION(2, 19, 3)));
}

TEST_CASE("min_ctas alone keeps NCCL's default maximum", "[config]") {
  native_config native({.min_ctas = 4}, "dp", NCCL_VERSION(2, 25, 1));
  CHECK(native.get()->minCTAs == 4);
  CHECK(native.get()->maxCTAs == 64);
  CHECK(native_config({.min_ctas = 4}, "dp", NCCL_VERSION(2, 24, 3)).get()->maxCTAs == 32);
  CHECK(native_config({.min_ctas = 100}, "dp", newest).get()->maxCTAs == 100);
  CHECK(native_config({.min_ctas = 4, .max_ctas = 4}, "dp", newest).get()->maxCTAs == 4);
}

TEST_CASE("a value outside its range names the group, the field and the range", "[config]") {
  check_refused({.cga_cluster_size = 9}, newest,
                R"(group "dp": cga_cluster_size is 9, but must be an integer from 0 to 8)");
  check_refused({.min_ctas = 0}, newest, "min_ctas is 0");
  check_refused({.max_ctas = NCCL_CONFIG_UNDEF_INT}, newest, "max_ctas is -2147483648");
  check_refused({.min_ctas = 8, .max_ctas = 4}, newest, "min_ctas is 8, but max_ctas is only 4");
  check_refused({.net_name = ""}, newest, "net_name is empty");
  check_refused({.net_name = std::string("I\0B", 3)}, newest, "NUL");
  check_refused({.n_channels_per_net_peer = 65}, newest, "from 1 to 64");
  check_refused({.nvls_host_mode = 4}, newest, "from 0 to 3, or 2147483647");
}

TEST_CASE("a field that the loaded NCCL lacks names the version needed", "[config]") {
  check_refused({.traffic_class = 0}, NCCL_VERSION(2, 25, 1), "traffic_class needs NCCL 2.26");
  check_refused({.comm_name = "x"}, NCCL_VERSION(2, 26, 5), "the loaded library is 2.26.5");
  check_refused({.collnet_enable = false}, NCCL_VERSION(2, 26, 5), "needs NCCL 2.27");
  check_refused({.cta_policy = 2}, NCCL_VERSION(2, 27, 3), "cta_policy = 2 needs NCCL 2.28");
  check_refused({.cta_policy = 3}, NCCL_VERSION(2, 28, 9), "cta_policy = 3 needs NCCL 2.29");
  check_refused({.graph_usage_mode = 0}, NCCL_VERSION(2, 28, 9), "needs NCCL 2.29");
  check_refused({.graph_stream_ordering = true}, NCCL_VERSION(2, 30, 4), "needs NCCL 2.30.7");
  check_refused({.num_rma_sig = 1}, NCCL_VERSION(2, 30, 7), "needs NCCL 2.31");
}

TEST_CASE("settings that the environment overrides are listed", "[config]") {
  const scoped_variable no_file("NCCL_CONF_FILE", "/dev/null");
  const scoped_variable least("NCCL_MIN_CTAS", "");  // NCCL ignores an empty value
  const scoped_variable most("NCCL_MAX_CTAS", "3");
  const config_table table{
      {"dp", {.min_ctas = 4}}, {"pp", {.min_ctas = 3}}, {"tp", {.max_ctas = 8}}};
  CHECK(list_overrides(table) == names{"dp.min_ctas NCCL_MAX_CTAS=3 environment",
                                       "tp.max_ctas NCCL_MAX_CTAS=3 environment"});
  CHECK(table.unused_groups().size() == 3);
  CHECK(list_overrides(config{}).empty());

  const scoped_variable level("NCCL_IB_SL", "1");
  const scoped_variable traffic("NCCL_IB_TC", "2");
  CHECK(
      list_overrides(config{.traffic_class = 0}) ==
      names{".traffic_class NCCL_IB_SL=1 environment", ".traffic_class NCCL_IB_TC=2 environment"});
}

TEST_CASE("settings that an nccl.conf overrides are listed", "[config]") {
  std::string home = std::filesystem::temp_directory_path() / "spancl-config-XXXXXX";
  REQUIRE(::mkdtemp(home.data()) != nullptr);
  const std::string usual = home + "/.nccl.conf";
  const std::string chosen = home + "/chosen.conf";
  std::ofstream(usual) << "#NCCL_NET=no\nNCCL_NET_PLUGIN=no\nNCCL_NET=first\r\nNCCL_NET=second\n";
  std::ofstream(chosen) << "NCCL_NET=chosen";
  const scoped_variable at_home("HOME", home.c_str());
  const scoped_variable file("NCCL_CONF_FILE", nullptr);
  const scoped_variable net("NCCL_NET", nullptr);
  const config settings{.net_name = "IB"};

  CHECK(list_overrides(settings) == names{".net_name NCCL_NET=first " + usual});
  file.set(chosen.c_str());
  CHECK(list_overrides(settings) == names{".net_name NCCL_NET=chosen " + chosen});
  net.set("chosen");  // as NCCL does once it has read the file
  CHECK(list_overrides(settings) == names{".net_name NCCL_NET=chosen " + chosen});
  net.set("exported");
  CHECK(list_overrides(settings) == names{".net_name NCCL_NET=exported environment"});
  std::filesystem::remove_all(home);
}
