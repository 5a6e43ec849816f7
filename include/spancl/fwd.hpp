#pragma once

// Declares the public classes, for headers that only pass them around. Declaring one by hand does
// not work, because they are in inline namespaces.

#include <spancl/core/detail/namespace.hpp>

namespace SPANCL_NAMESPACE {

class error;
class argument_error;
class backend_error;
class config_error;
class mismatch_error;
class timeout_error;

class any_count;
class any_span;
class call_batch;
struct call_info;
class call_observer;
class dimension;
struct exchanged_counts;
class layout;
class layout_range;
class mesh;
struct options;
struct placement;
class rank_list;
class routing;
template <class Buffer>
struct gathered;
template <class Comm>
class communicator_cache;

template <class Parts>
class fused;
template <class Op, class Wire>
class in_rank_order;
template <class T>
class device_scalar;
template <class Factor>
class premul_sum;

struct config;
struct config_override;
class config_table;
struct default_config;

class fixed_stream;
class owned_stream;
class pooled_stream;
class stream_pool;

class store;
class directory_store;
class memory_store;
class tcp_store;

namespace mpi {
class bool_vector;
class communicator;
}  // namespace mpi

}  // namespace SPANCL_NAMESPACE

// The GPU backend's names depend on the version of nccl.h, which a host-only program may not have.
#if __has_include(<nccl.h>) && __has_include(<cuda_runtime.h>)
#include <spancl/nccl/detail/namespace.hpp>

namespace SPANCL_NCCL_NAMESPACE {

template <class StreamPolicy = fixed_stream, class ConfigPolicy = default_config>
class communicator;
class communicator_ref;
template <class StreamPolicy = fixed_stream, class ConfigPolicy = default_config>
class communicator_set;
template <class T>
class device_buffer;
class graph;
class overlapped;
class registration;

}  // namespace SPANCL_NCCL_NAMESPACE
#endif
