// A mixture-of-experts layer with four experts on each rank. The router and the experts are
// kernels, and only the counts of rows, which change with every step, come to the host.

#include <spancl/spancl.hpp>

#include <cmath>
#include <cstddef>
#include <cstdio>
#include <vector>

namespace {

using floats = spancl::device_buffer<float>;

constexpr int experts_per_rank = 4;
constexpr int hidden = 32;  // a warp handles a token, and each lane one of its features

/// Stands for trained weights. They are small integers, so that no rounding changes a choice.
__host__ __device__ float weight(int matrix, int row, int column) {
  return static_cast<float>((((matrix + 3) * (row + 1) * (column + 2)) % 37) - 18);
}
constexpr int router_matrix = -1;

/// The router's decision on a token.
struct choice {
  int expert;
  int place;  // among this rank's tokens for that expert
  float gate;
};

__global__ void route(const float* tokens, int experts, choice* choices, int* counts) {
  const int feature = static_cast<int>(threadIdx.x);
  int best = 0;
  float best_score = -INFINITY;
  for (int expert = 0; expert < experts; ++expert) {
    float score = tokens[(blockIdx.x * hidden) + feature] * weight(router_matrix, expert, feature);
    for (int step = hidden / 2; step > 0; step /= 2) score += __shfl_xor_sync(~0U, score, step);
    if (score > best_score) best = expert;
    best_score = fmaxf(score, best_score);
  }
  if (feature != 0) return;
  choices[blockIdx.x] = {best, atomicAdd(&counts[best], 1), 1 / (1 + expf(-best_score / 256))};
}

/// Where a token stands once all are sorted by expert.
__device__ int sorted_row(const choice& chosen, const int* counts) {
  int row = chosen.place;
  for (int expert = 0; expert < chosen.expert; ++expert) row += counts[expert];
  return row;
}

__global__ void sort_rows(const float* tokens, const choice* choices, const int* counts,
                          float* rows) {
  const int row = sorted_row(choices[blockIdx.x], counts);
  rows[(row * hidden) + threadIdx.x] = tokens[(blockIdx.x * hidden) + threadIdx.x];
}

/// A linear layer and a ReLU, in place.
__global__ void run_expert(int expert, float* rows) {
  __shared__ float input[hidden];
  float& own = rows[(blockIdx.x * hidden) + threadIdx.x];
  input[threadIdx.x] = own;
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < hidden; ++k)
    sum += weight(expert, static_cast<int>(threadIdx.x), k) * input[k];
  own = fmaxf(sum, 0);
}

__global__ void add_results(const float* rows, const choice* choices, const int* counts,
                            float* tokens) {
  const choice chosen = choices[blockIdx.x];
  const float result = rows[(sorted_row(chosen, counts) * hidden) + threadIdx.x];
  tokens[(blockIdx.x * hidden) + threadIdx.x] += chosen.gate * result;
}

/// One warp for each row. CUDA refuses a grid of none.
template <class... Parameters, class... Arguments>
void for_rows(std::size_t rows, cudaStream_t stream, void (*kernel)(Parameters...),
              Arguments... arguments) {
  if (rows > 0) kernel<<<static_cast<unsigned>(rows), hidden, 0, stream>>>(arguments...);
}

/// Adds to each token what its expert makes of it. Returns the rows that this rank's experts got.
spancl::layout moe_layer(spancl::communicator_ref comm, floats& tokens) {
  const cudaStream_t stream = comm.stream();
  const int experts = comm.size() * experts_per_rank;
  const std::size_t count = tokens.size() / hidden;
  spancl::device_buffer<choice> choices(count);
  spancl::device_buffer<int> counts{std::vector<int>(experts)};
  floats sorted(tokens.size());
  for_rows(count, stream, route, tokens.data(), experts, choices.data(), counts.data());
  for_rows(count, stream, sort_rows, tokens.data(), choices.data(), counts.data(), sorted.data());

  const spancl::routing plan = spancl::exchange_routing(comm, counts);
  const spancl::layout rows = plan.received();
  floats arrived(rows.total() * hidden);
  spancl::dispatch(comm, sorted, arrived, spancl::fused(plan.scaled(hidden)));
  for (int local = 0; local < experts_per_rank; ++local) {
    for_rows(rows.count(local), stream, run_expert, (comm.rank() * experts_per_rank) + local,
             arrived.data() + (rows.offset(local) * hidden));
  }
  spancl::combine(comm, arrived, sorted, spancl::fused(plan.scaled(hidden)));

  for_rows(count, stream, add_results, sorted.data(), choices.data(), counts.data(), tokens.data());
  comm.synchronize();  // before the buffers above are freed
  return rows;
}

/// Whether `output` is what the layer should make of `token`, worked out on the host.
bool is_right_output(const float* token, const float* output, int experts) {
  const auto dot = [&](int matrix, int row) {
    float sum = 0;
    for (int k = 0; k < hidden; ++k) sum += weight(matrix, row, k) * token[k];
    return sum;
  };
  int best = 0;
  for (int expert = 1; expert < experts; ++expert) {
    if (dot(router_matrix, expert) > dot(router_matrix, best)) best = expert;
  }
  const float gate = 1 / (1 + std::exp(-dot(router_matrix, best) / 256));
  for (int k = 0; k < hidden; ++k) {
    const float expected = token[k] + (gate * std::fmax(dot(best, k), 0.0F));
    if (!(std::fabs(output[k] - expected) < 1e-3F)) return false;
  }
  return true;
}

}  // namespace

int main() try {
  const auto comm = spancl::connect();
  bool is_right = true;
  for (int step = 0; step < 3; ++step) {
    const int count = (19 + step) * ((comm.rank() + step + 1) % 4);  // one rank in four holds none
    std::vector<float> input(count * hidden);
    for (int at = 0; at < count * hidden; ++at) {
      input[at] = static_cast<float>((((at * at) + (at / 7) + comm.rank()) % 1009 % 9) - 4);
    }
    floats tokens(input);
    const spancl::layout rows = moe_layer(comm, tokens);

    const std::vector<float> output = tokens.to_host(comm);
    for (std::size_t at = 0; at < input.size(); at += hidden) {
      is_right =
          is_right && is_right_output(&input[at], &output[at], comm.size() * experts_per_rank);
    }
    if (comm.rank() != 0) continue;
    std::printf("step %d: rank 0 routed %2d tokens, and its experts got", step, count);
    for (int local = 0; local < experts_per_rank; ++local) std::printf(" %2zu", rows.count(local));
    std::printf("\n");
  }

  is_right = spancl::all_reduce_value(comm, is_right, spancl::logical_and);
  if (comm.rank() == 0) std::puts(is_right ? "every token agrees with the host" : "WRONG RESULT");
  return is_right ? 0 : 1;
} catch (const spancl::error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
