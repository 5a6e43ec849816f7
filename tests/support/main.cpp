// The main() of every Catch2 program. All ranks of a job run the same cases in the same order.

#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

namespace {

/// The value of torchrun's variable, else of Open MPI's, else of MPICH's.
std::string from_launcher(const char* torchrun, const char* open_mpi, const char* mpich,
                          const char* otherwise) {
  for (const char* name : {torchrun, open_mpi, mpich}) {
    if (const char* value = std::getenv(name)) return value;
  }
  return otherwise;
}

/// Logs the start and the outcome of each case to a file per rank, in the folder that
/// SPANCL_TEST_REPORTS names. Nothing is buffered, so the test runner sees where a rank died.
class outcome_log final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  void testRunStarting(const Catch::TestRunInfo& /*run*/) override {
    const char* folder = std::getenv("SPANCL_TEST_REPORTS");
    if (folder == nullptr) return;
    const std::string path =
        std::string(folder) + '/' + from_launcher("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "0");
    file_ = ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file_ < 0) fail();
    ::unsetenv("SPANCL_TEST_REPORTS");  // Programs that a case starts are not ranks of this job.
  }

  void testCaseStarting(const Catch::TestCaseInfo& test) override {
    skip_reason_.clear();
    log("started", test.name);
  }

  void assertionEnded(const Catch::AssertionStats& stats) override {
    if (stats.assertionResult.getResultType() == Catch::ResultWas::ExplicitSkip) {
      skip_reason_ = std::string(stats.assertionResult.getMessage());
    }
  }

  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    const Catch::Counts& counts = stats.totals.testCases;
    if (counts.failed > 0) {
      log("failed", "");
    } else if (counts.skipped > 0) {
      log("skipped", skip_reason_);
    } else {
      log("passed", "");
    }
  }

 private:
  [[noreturn]] static void fail() {
    std::perror("cannot write to SPANCL_TEST_REPORTS");
    std::_Exit(EXIT_FAILURE);
  }

  void log(std::string_view event, std::string text) const {
    if (file_ < 0 || ::getpid() != process_) return;
    std::replace(text.begin(), text.end(), '\n', ' ');
    const std::string line = std::string(event) + '\t' + text + '\n';
    if (::write(file_, line.data(), line.size()) != static_cast<ssize_t>(line.size())) fail();
  }

  int file_ = -1;
  pid_t process_ = ::getpid();
  std::string skip_reason_;
};

}  // namespace

CATCH_REGISTER_LISTENER(outcome_log)

int main(int argc, char** argv) {
  Catch::Session session;
  Catch::ConfigData& defaults = session.configData();
  defaults.runOrder = Catch::TestRunOrder::Declared;
  defaults.rngSeed = 1;            // Equal on all ranks.
  defaults.allowZeroTests = true;  // Otherwise skipping every case is a failure.
  // A rank that has failed is out of step, and its later cases could only hang.
  if (from_launcher("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "1") != "1") {
    defaults.abortAfter = 1;
  }
  return session.run(argc, argv);
}
