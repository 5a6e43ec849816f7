#include "fixture.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>

#include <chrono>
#include <string>
#include <vector>

namespace fixture {
namespace {

communicator shared_world;

class world_closer final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testRunEnded(const Catch::TestRunStats& run) override {
    if (!shared_world) return;
    if (run.totals.assertions.failed > 0) {
      shared_world.abort();  // The other ranks may be anywhere, so do not wait for them.
    } else {
      shared_world.close();
      finish();
    }
  }
};

CATCH_REGISTER_LISTENER(world_closer)

}  // namespace

const communicator& world() {
  if (!shared_world) shared_world = start({.timeout = std::chrono::seconds(60)});
  return shared_world;
}

communicator spare_world(const std::string& name) {
  return spancl::split(world(), 0, 0, name).value();
}

communicator first_ranks(int count) {
  if (world().size() < count) SKIP("needs " << count << " ranks");
  return spancl::split(world(), world().rank() < count ? 0 : spancl::no_color, 0)
      .value_or(communicator());
}

void check_members(const communicator& comm, const std::vector<int>& members) {
  CHECK(comm.global_ranks() == members);
  CHECK(own(comm, members) == world().rank());
  const auto mine = upload<int>({world().rank()});
  auto all = upload(repeated<int>(comm.size(), -1));
  spancl::all_gather(comm, mine, all);
  CHECK(download(all) == members);
}

void check_message(const std::string& message, const communicator& comm, const std::string& source,
                   const std::string& cause, std::source_location where) {
  const std::string path = where.file_name();
  CHECK(message == text(source.substr(0, source.find('(')), " on \"", comm.name(), "\" rank ",
                        comm.rank(), " of ", comm.size(), " at ", path.substr(path.rfind('/') + 1),
                        ":", where.line(), ": ", cause));
}

#ifndef TEST_HOST_BACKEND
// Runs alone, against the real libraries. It is here so that connect() is compiled only once.
TEST_CASE("without a GPU, connect says so and leaves no NCCL group open", "[.no-gpu]") {
  CHECK_THROWS_MATCHES(
      world(), spancl::backend_error,
      Catch::Matchers::MessageMatches(Catch::Matchers::StartsWith("connect") &&
                                      Catch::Matchers::ContainsSubstring("no GPU can be used: ")));
  CHECK(ncclGroupEnd() == ncclInvalidUsage);
}
#endif

}  // namespace fixture
