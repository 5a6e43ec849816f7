#pragma once

#include "collectives/fixture.hpp"

#include <string>
#include <vector>

namespace fixture {

inline const std::string not_contiguous =
    "a strided view is not contiguous; copy it into a contiguous buffer first";

/// Two 4 x 4 matrices. On every rank `a` holds 1 to 16, and `b` zeros.
struct matrices {
  const communicator& comm = world();
  buffer<int> a = upload(sequence<int>(16, 1));
  buffer<int> b = upload(repeated<int>(16, 0));

  /// The first elements of the sum of `a`.
  [[nodiscard]] std::vector<int> sums(int count) const {
    return sequence<int>(count, comm.size(), comm.size());
  }
};

}  // namespace fixture
