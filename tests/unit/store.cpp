#include "fuzz/store_fuzz.hpp"
#include "support/scratch_directory.hpp"

#include <spancl/bootstrap/detail/tcp/client.hpp>
#include <spancl/bootstrap/detail/tcp/server.hpp>
#include <spancl/bootstrap/directory_store.hpp>
#include <spancl/bootstrap/memory_store.hpp>
#include <spancl/bootstrap/tcp_store.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <filesystem>
#include <future>
#include <numeric>
#include <random>
#include <thread>

namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using Catch::Matchers::ContainsSubstring;
using spancl::directory_store;
using spancl::tcp_store;
using store_fuzz::encode;
using store_fuzz::frame_kind;
using store_fuzz::hello;
namespace detail = spancl::detail;
namespace fs = std::filesystem;

constexpr auto forever = 60s;
constexpr const char* loopback = "127.0.0.1";

/// Two handles on one store, as two ranks would have.
struct store_pair {
  explicit store_pair(std::string_view kind) {
    if (kind == "memory") {
      first = second = std::make_shared<spancl::memory_store>();
    } else if (kind == "directory") {
      first = std::make_shared<directory_store>(directory.path(), "job");
      second = std::make_shared<directory_store>(directory.path(), "job");
    } else {
      const auto server = tcp_store::serve(loopback, 0, "job");
      first = server;
      second = tcp_store::join(loopback, server->port(), "job");
    }
  }

  scratch_directory directory;
  std::shared_ptr<spancl::store> first;
  std::shared_ptr<spancl::store> second;
};

detail::descriptor send_raw(const tcp_store& server, std::string_view bytes) {
  detail::descriptor socket = detail::dial({loopback, server.port()}, detail::deadline(forever));
  detail::send_all(socket, bytes, detail::deadline(forever));
  return socket;
}

bool gets_closed(const detail::descriptor& socket) {
  try {
    for (std::string ignored;; ignored.clear()) {
      detail::receive_more(socket, ignored, detail::deadline(forever));
    }
  } catch (const spancl::backend_error& failure) {
    return failure.code() != ETIMEDOUT;
  }
}

}  // namespace

TEST_CASE("every store keeps any bytes under any key") {
  const store_pair stores(GENERATE("memory", "directory", "tcp"));
  const std::vector<std::string> keys = {
      "", "a", "a\0"s, "users", ".", "../escape", "/", "line\nbreak", std::string(5000, 'k')};
  for (const std::string& key : keys) {
    CHECK_FALSE(stores.second->get(key, 0ms));
    stores.first->set(key, "\0\xff"s + key);
  }
  for (const std::string& key : keys) {
    CHECK(stores.second->get(key, 0ms) == "\0\xff"s + key);
    stores.second->set(key, "");
    CHECK(stores.first->get(key, 0ms) == "");
    stores.first->erase(key);
    stores.first->erase(key);
    CHECK_FALSE(stores.second->get(key, 2ms));
  }
  const std::string large(detail::largest_value, 'v');
  stores.second->set("large", large);
  CHECK((stores.second->get("large", std::chrono::milliseconds::max()) == large));
}

TEST_CASE("every store reads, writes and erases many keys at once") {
  const store_pair stores(GENERATE("memory", "directory", "tcp"));
  // The large ones do not fit in one batch, and the last does not fit in any.
  const std::string large(detail::largest_value / 2, 'v');
  const std::vector<std::pair<std::string, std::string>> entries{
      {"a", "old"}, {"b", large}, {"", ""}, {"c", large}, {"a", "new"}, {"d", large + large}};
  auto waiting = std::async(std::launch::async, [&] { return stores.second->get("", forever); });
  stores.first->set_many(entries);
  CHECK(waiting.get() == "");
  const std::vector<std::string> keys{"a", "b", "absent", "c", "d", ""};
  using values = std::vector<std::optional<std::string>>;
  CHECK((stores.second->get_many(keys) == values{"new", large, {}, large, large + large, ""}));
  stores.second->erase_many(keys);
  CHECK(stores.first->get_many(keys) == values(keys.size()));
  CHECK(stores.first->get_many({}).empty());
}

TEST_CASE("a full server refuses with ENOSPC, in a batch too, and goes on") {
  detail::store_service service("job", detail::store_clients::any, 200);
  detail::store_service::session client;
  const std::string too_large = encode({frame_kind::set, 0, 0, "k", std::string(200, 'v')});
  client.input = hello("job");
  service.process(client);
  client.output.clear();
  client.input =
      encode({frame_kind::batch, 1, 0, {}, too_large + encode({frame_kind::set, 0, 0, "k", "v"})});
  service.process(client);
  CHECK(detail::parse_frame(client.output).value().value ==
        encode({frame_kind::refused, 0, ENOSPC, {}, "it is full"}) +
            encode({frame_kind::done, 0, 0, {}, {}}));

  // Nothing in a batch may wait.
  client.input =
      encode({frame_kind::batch, 2, 0, {}, encode({frame_kind::get, 0, 1, "absent", {}})});
  service.process(client);
  CHECK(client.must_close);
}

TEST_CASE("every store counts atomically") {
  const store_pair stores(GENERATE("memory", "directory", "tcp"));
  std::vector<std::int64_t> drawn(200);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (std::size_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        spancl::store& shared = thread % 2 == 0 ? *stores.first : *stores.second;
        for (std::size_t i = thread; i < drawn.size(); i += 4) drawn[i] = shared.add("n", 1);
      });
    }
  }
  std::vector<std::int64_t> expected(drawn.size());
  std::iota(expected.begin(), expected.end(), 1);
  std::sort(drawn.begin(), drawn.end());
  CHECK(drawn == expected);
  CHECK(stores.first->add("n", -205) == -5);
  stores.second->erase("n");
  CHECK(stores.first->add("n", 0) == 0);
}

TEST_CASE("a waiting get holds up no other thread of its handle") {
  const store_pair stores(GENERATE("memory", "directory", "tcp"));
  const auto wait_for = [&](const char* key) {
    return std::async(std::launch::async, [&, key] { return stores.second->get(key, forever); });
  };
  auto early = wait_for("early");
  auto late = wait_for("late");
  auto late_too = wait_for("late");
  CHECK_FALSE(stores.second->get("never", 20ms));
  stores.first->set("early", "1");
  CHECK(early.get() == "1");
  stores.second->set("late", "2");
  CHECK(late.get() == "2");
  CHECK(late_too.get() == "2");
}

TEST_CASE("a directory store is private, apart from other jobs, and removed by its last user") {
  const scratch_directory directory;
  auto first = std::make_unique<directory_store>(directory.path(), "../../job");
  auto second = std::make_unique<directory_store>(directory.path(), "../../job");
  first->set("../key", "value");
  first->add("counter", 1);
  CHECK_FALSE(directory_store(directory.path(), "other job").get("../key", 0ms));

  int entries = 0;
  for (const auto& entry : fs::recursive_directory_iterator(directory.path())) {
    ++entries;
    CHECK((entry.status().permissions() & ~fs::perms::owner_all) == fs::perms::none);
  }
  CHECK(entries == 4);  // the folder, its lock, the value and the counter

  first.reset();
  CHECK(second->get("../key", 0ms) == "value");
  second.reset();
  CHECK(fs::is_empty(directory.path()));
}

TEST_CASE("a directory store refuses a place that is missing or that others can write") {
  const scratch_directory directory;
  CHECK_THROWS_WITH(directory_store(directory.path() + "/absent", "job"),
                    ContainsSubstring("/absent\": No such file or directory"));

  const directory_store first(directory.path(), "job");
  fs::permissions(fs::directory_iterator(directory.path())->path(), fs::perms::all);
  CHECK_THROWS_WITH(directory_store(directory.path(), "job"), ContainsSubstring("is not private"));
}

TEST_CASE("a TCP store listens on its address alone, and only for its job") {
  const auto server = tcp_store::serve(loopback, 0, "job");
  CHECK_THROWS_WITH(tcp_store::join("127.0.0.2", server->port(), "job", 1ms),
                    ContainsSubstring("Connection refused"));
  CHECK_THROWS_WITH(tcp_store::join(loopback, server->port(), "other", 1ms),
                    ContainsSubstring("it belongs to another job"));
  CHECK_THROWS_WITH(tcp_store::serve(loopback, server->port(), "other"),
                    ContainsSubstring("Address already in use"));
  CHECK_THROWS_AS(tcp_store::join(loopback, 0, "job"), spancl::argument_error);
  CHECK_THROWS_AS(tcp_store::serve(loopback, 65536, "job"), spancl::argument_error);
  CHECK_THROWS_AS(tcp_store::serve("", 0, "job"), spancl::argument_error);
}

TEST_CASE("a TCP store survives bad clients") {
  const auto server = tcp_store::serve(loopback, 0, "job");
  const auto client = tcp_store::join(loopback, server->port(), "job");
  const std::string request = encode({frame_kind::set, 1, 0, "key", "wrong"});
  std::vector<detail::descriptor> open;

  SECTION("garbage") { CHECK(gets_closed(send_raw(*server, "GET / HTTP/1.1\r\nHost: x\r\n\r\n"))); }
  SECTION("no hello") { CHECK(gets_closed(send_raw(*server, request))); }
  SECTION("an oversized frame") {
    CHECK(
        gets_closed(send_raw(*server, hello("job") + request.substr(0, 17) + "\xff\xff\xff\xff")));
  }
  SECTION("half a frame") {
    open.push_back(send_raw(*server, hello("job") + request.substr(0, 25)));
  }
  SECTION("more idle connections than it keeps") {
    while (open.size() <= detail::store_server::most_unidentified)
      open.push_back(send_raw(*server, ""));
    CHECK(gets_closed(open.front()));
  }
  SECTION("a client that asks and never reads") {
    client->set("large", std::string(std::size_t{4} << 20U, 'v'));
    std::string bytes = hello("job");
    for (std::uint32_t id = 1; id < 100; ++id)
      bytes += encode({frame_kind::get, id, 0, "large", {}});
    CHECK(gets_closed(send_raw(*server, bytes)));
  }
  SECTION("a value that is too large") {
    CHECK_THROWS_AS(client->set("key", std::string(detail::largest_value + 1, 'v')),
                    spancl::argument_error);
  }

  CHECK_FALSE(client->get("key", 0ms));
  tcp_store::join(loopback, server->port(), "job")->set("key", "right");
  CHECK(client->get("key", 0ms) == "right");
}

TEST_CASE("a full server refuses a value, and takes it once there is room") {
  detail::store_service service("job", detail::store_clients::any, 1000);
  detail::store_service::session client;
  const auto answer_to = [&](const std::string& request) {
    client.input = request;
    client.output.clear();
    service.process(client);
    return detail::parse_frame(client.output)
        .value_or(detail::frame{frame_kind::hello, 0, 0, {}, {}})
        .kind;
  };
  const std::string value(600, 'v');
  CHECK(answer_to(hello("job")) == frame_kind::done);
  CHECK(answer_to(encode({frame_kind::set, 1, 0, "a", value})) == frame_kind::done);
  CHECK(answer_to(encode({frame_kind::set, 2, 0, "a", value})) == frame_kind::done);
  CHECK(answer_to(encode({frame_kind::set, 3, 0, "b", value})) == frame_kind::refused);
  CHECK(answer_to(encode({frame_kind::erase, 4, 0, "a", {}})) == frame_kind::done);
  CHECK(answer_to(encode({frame_kind::set, 5, 0, "b", value})) == frame_kind::done);
}

TEST_CASE("mutated requests never confuse the server") {
  std::mt19937 random(2024);
  for (int round = 0; round < 1000; ++round) {
    std::string bytes =
        random() % 4 == 0 ? hello("job", {std::string(random() % 2, 'm'), 0, "", {}}) : "";
    for (int i = 0; i < 8; ++i) {
      bytes +=
          encode({static_cast<frame_kind>(2 + (random() % 6)),
                  static_cast<std::uint32_t>(random() % 3), static_cast<std::int64_t>(random() % 2),
                  random() % 2 == 0 ? "k" : "other", std::string(random() % 40, 'v')});
    }
    bytes += encode({frame_kind::seal, 0, 1, {}, {}});
    for (auto flips = random() % 3; flips > 0; --flips) {
      bytes[random() % bytes.size()] = static_cast<char>(random());
    }
    CAPTURE(round);
    REQUIRE(store_fuzz::check(bytes).empty());
  }
}

TEST_CASE("a TCP store's server lingers for its clients") {
  auto server = tcp_store::serve(loopback, 0, "job");
  auto leaving = tcp_store::join(loopback, server->port(), "job");
  const auto staying = tcp_store::join(loopback, server->port(), "job");
  server->linger(1ms);  // gives up

  auto lingering = std::async(std::launch::async, [&] {
    server->linger(std::chrono::milliseconds::max());
    server.reset();
  });
  leaving.reset();
  CHECK_FALSE(staying->get("key", 20ms));
  staying->linger(forever);
  lingering.get();
  CHECK_THROWS_WITH(staying->get("key", forever), ContainsSubstring("is gone"));
  CHECK_THROWS_AS(staying->add("key", 1), spancl::backend_error);
}
