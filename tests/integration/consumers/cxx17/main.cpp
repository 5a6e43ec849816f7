#include "communication.hpp"

#include <cstdio>

static_assert(__cplusplus == 201703L);

int main() {
  const auto [rank, ranks, total] = take_census();
  std::printf("rank %d of %d has %d\n", rank, ranks, total);
}
