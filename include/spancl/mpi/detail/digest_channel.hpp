#pragma once

#include <spancl/mpi/detail/comparing.hpp>
#include <spancl/mpi/detail/digest.hpp>
#include <spancl/mpi/detail/gathering.hpp>
#include <spancl/mpi/detail/runtime.hpp>

#include <mpi.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace SPANCL_NAMESPACE::detail::host {

/// Adds up the digests of one communicator's ranks, in rounds. It has an MPI communicator of its
/// own, so a rank that has given up can post its last digest, which then pairs with whichever
/// round the others come to next. It may outlive the communicator, until that round has ended.
class digest_channel {
 public:
  using milliseconds = std::chrono::milliseconds;

  /// How long a rank waits for another that it can do without.
  static constexpr milliseconds patience{5000};

  digest_channel(MPI_Comm own, std::string name) : comm_(own), name_(std::move(name)) {}
  digest_channel(const digest_channel&) = delete;
  digest_channel& operator=(const digest_channel&) = delete;
  /// Only once it `is_idle`, or MPI has ended.
  ~digest_channel() {
    if (!is_finalized()) MPI_Comm_free(&comm_);
  }

  /// False once some rank has departed, after which there are no more rounds.
  [[nodiscard]] bool is_open() const { return is_open_; }

  /// A rank that gives up on a round posts only one more, as departed.
  void post(const digest& own) {
    latest_ = rounds_[0].request == MPI_REQUEST_NULL ? 0 : 1;
    round& next = rounds_[latest_];
    next.sum = own;
    is_open_ = own.departed == 0;
    if (MPI_Iallreduce(MPI_IN_PLACE, &next.sum, digest::words, MPI_UINT64_T, MPI_SUM, comm_,
                       &next.request) != MPI_SUCCESS)
      next = {MPI_REQUEST_NULL, {.departed = 1}};
  }

  /// The sum of the last round, unless it takes longer than `limit` or this rank `gives_up()`.
  template <class GivesUp = std::false_type>
  std::optional<digest> await(milliseconds limit, GivesUp gives_up = {}) {
    round& last = rounds_[latest_];
    const int code = finish_request(last.request, limit, gives_up);
    if (code == timed_out) return std::nullopt;
    if (code != MPI_SUCCESS) last.sum.departed = 1;
    is_open_ = is_open_ && last.sum.departed == 0;
    return last.sum;
  }

  [[nodiscard]] bool is_idle() {
    return finish_request(rounds_[0].request, {}) != timed_out &&
           finish_request(rounds_[1].request, {}) != timed_out && !is_abandoned_;
  }

  void depart() {
    if (is_open_) post({.departed = 1});
  }

  /// For all ranks at once, which have had the same `sum`: how their calls differ, or nothing.
  /// `own_report` is this rank's `encode_report`, and `cause` what it knows by itself.
  std::string explain(std::string_view own_report, const digest& sum,
                      const std::string& cause = "") {
    // A rank that accuses has stopped where others may have run ahead.
    const std::string found = gather_and_compare(own_report, sum.differs() && sum.accusing == 0);
    if (!found.empty() || !sum.differs()) return found;
    if (!cause.empty()) return cause;
    return concat("the ranks disagree about their calls on ", quote(name_),
                  ", and not all are left to say which; checked mode would name the call");
  }

 private:
  struct round {
    MPI_Request request = MPI_REQUEST_NULL;
    digest sum = {};
  };

  std::string gather_and_compare(std::string_view own, bool are_level) {
    // A last digest can pair with another digest only, so one more round says that all are here.
    if (is_open_) post({});
    if (!is_open_ || !await(patience)) depart();
    if (!is_open_) return "";
    const std::string_view all =
        gather_texts(comm_, texts_, own, [&](const char* /*name*/, auto start, auto... arguments) {
          MPI_Request request = MPI_REQUEST_NULL;
          return start(arguments..., comm_, &request) == MPI_SUCCESS &&
                 finish_request(request, patience) == MPI_SUCCESS;
        });
    is_abandoned_ = all.empty();
    is_open_ = !is_abandoned_;
    return is_open_ ? compare_reports(all, are_level) : "";
  }

  MPI_Comm comm_;
  std::string name_;
  std::array<round, 2> rounds_{};
  std::size_t latest_ = 0;
  arena texts_;
  bool is_open_ = true;
  bool is_abandoned_ = false;  // MPI may still write to the texts
};

}  // namespace SPANCL_NAMESPACE::detail::host
