#include "runtime/process.hpp"

#include <pthread.h>
#include <sys/random.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <thread>

namespace sim {
namespace {

std::atomic<bool> has_died = false;

}  // namespace

bool is_dying() { return has_died; }

void die(const std::string& why) {
  has_died = true;
  (void)std::fprintf(stderr, "spancl simulator: %s\n", why.c_str());
  std::abort();
}

int checked(int result, const char* call) {
  if (result < 0) die(std::string(call) + " failed: " + std::generic_category().message(errno));
  return result;
}

std::optional<std::string> variable(const char* name) {
  const char* text = std::getenv(name);
  if (text == nullptr) return std::nullopt;
  return text;
}

std::vector<std::string> lines_of(const std::string& path) {
  std::vector<std::string> lines;
  std::FILE* file = std::fopen(path.c_str(), "re");
  if (file == nullptr) return lines;
  for (std::array<char, 4096> text{}; std::fgets(text.data(), text.size(), file) != nullptr;) {
    lines.emplace_back(text.data(), std::strcspn(text.data(), "\n"));
  }
  (void)std::fclose(file);
  return lines;
}

long long setting(const char* name, long long fallback, long long least, long long most) {
  const std::string text = variable(name).value_or("");
  if (text.empty()) return fallback;
  char* end = nullptr;
  const long long value = std::strtoll(text.c_str(), &end, 10);
  if (*end != '\0' || value < least || value > most) {
    die(std::string(name) + " is \"" + text + "\", but must be a number from " +
        std::to_string(least) + " to " + std::to_string(most));
  }
  return value;
}

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  std::uint64_t bits = (hash * 0x9e3779b97f4a7c15U) + value + 1;  // SplitMix64's finaliser follows
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

std::uint64_t seeded_below(std::uint64_t limit) {
  // The ranks of a job share the seed, but should not share their delays.
  static const std::uint64_t seed =
      mix(static_cast<std::uint64_t>(setting("SPANCL_SIM_SEED", 0, 0, LLONG_MAX)),
          std::hash<std::string>()(variable("RANK").value_or("")));
  static std::uint64_t draws = 0;
  return mix(seed, ++draws) % limit;
}

std::uint64_t unique_number() {
  std::uint64_t number = 0;
  if (getrandom(&number, sizeof number, 0) != sizeof number) die("getrandom failed");
  return number;
}

std::uint64_t this_thread() {
  static std::atomic<std::uint64_t> threads = 0;
  thread_local const std::uint64_t number = ++threads;
  return number;
}

void spawn(std::function<void()> body) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  std::thread(std::move(body)).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

std::string hex(const void* address) {
  std::array<char, 32> text{};
  (void)std::snprintf(text.data(), text.size(), "%p", address);
  return text.data();
}

}  // namespace sim
