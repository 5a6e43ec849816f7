// Runs part of a test in a child, for what must run alone or ends its process.
#pragma once

#include "plain.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <source_location>
#include <string>

namespace conformance {

inline std::string variable(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

inline bool on_simulator() { return variable("SPANCL_TEST_MODE") == "simulator"; }

struct ending {
  bool succeeded;
  std::string output;
};

/// Runs the current test case again in a child, where only the call at `line` does anything.
inline ending rerun(std::vector<std::string> variables, unsigned line) {
  variables.push_back("CONFORMANCE_LINE=" + std::to_string(line));
  std::vector<char*> environment;
  environment.reserve(variables.size());
  for (std::string& each : variables) environment.push_back(each.data());
  for (char** each = environ; *each != nullptr; ++each) environment.push_back(*each);
  environment.push_back(nullptr);

  std::string program = "/proc/self/exe";
  std::string name;
  for (const char letter : Catch::getResultCapture().getCurrentTestName()) {
    name += letter == ',' ? "\\," : std::string(1, letter);
  }
  const std::array<char*, 3> arguments{program.data(), name.data(), nullptr};

  std::array<int, 2> ends{};
  REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(),
                      environment.data()) == 0);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  std::string output;
  std::array<char, 512> chunk{};
  for (ssize_t got = 0; (got = read(ends[0], chunk.data(), chunk.size())) > 0;) {
    output.append(chunk.data(), static_cast<std::size_t>(got));
  }
  close(ends[0]);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  if (WIFSIGNALED(status)) output += strsignal(WTERMSIG(status));
  return {status == 0, output};
}

/// Runs `body` in a new process with more variables. It must pass or, if `last_words` is given,
/// end the process and print them.
template <class Body>
void in_new_process(const std::vector<std::string>& variables, const Body& body,
                    const std::string& last_words = "",
                    std::source_location where = std::source_location::current()) {
  if (const std::string line = variable("CONFORMANCE_LINE"); !line.empty()) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    for (const int fatal : {SIGSEGV, SIGABRT}) std::signal(fatal, SIG_DFL);  // not Catch2's report
    if (line == std::to_string(where.line())) body();
    return;
  }
  const ending end = rerun(variables, where.line());
  INFO("line " << where.line() << " printed: " << end.output);
  CHECK(end.succeeded == last_words.empty());
  CHECK(end.output.find(last_words.empty() ? "All tests passed" : last_words) != std::string::npos);
}

}  // namespace conformance
