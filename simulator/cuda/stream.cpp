#include "cuda/stream.hpp"

#include "races/races.hpp"
#include "runtime/process.hpp"

#include <algorithm>

namespace sim {
namespace {

constexpr std::uint64_t every_thread = 0;

struct stream_registry {
  handle_table<cudaStream_t, stream> created;
  std::map<std::pair<int, std::uint64_t>, stream_ptr> defaults;  // by device and thread
  std::vector<stream_ptr> busy;                                  // destroyed ones too
  // Finished nodes that stand for the streams that have left `busy`, by device and `blocking`.
  std::map<std::pair<int, bool>, node_ptr> idle;
  std::map<int, node_ptr> barriers;  // what all of a device's later work waits for
  std::vector<capture_ptr> captures;
  std::uint64_t last_id = 0;
};

stream_ptr new_stream(int device) {
  auto added = std::make_shared<stream>();
  added->device = device;
  added->id = ++immortal<stream_registry>().last_id;
  return added;
}

stream_ptr default_stream(int device, std::uint64_t thread) {
  stream_ptr& found = immortal<stream_registry>().defaults[{device, thread}];
  if (!found) {
    found = new_stream(device);
    found->legacy = thread == every_thread;
    found->handle = found->legacy ? cudaStreamLegacy : cudaStreamPerThread;
  }
  return found;
}

// A wait for the whole device orders a stream's work, even if that happens to have finished.
void note_idle(const stream& finished) {
  node_ptr& all = immortal<stream_registry>().idle[{finished.device, finished.blocking()}];
  const node_ptr before = std::exchange(all, std::make_shared<node>(*finished.last));
  if (before) all->past.join(before->past);
}

void append(const stream_ptr& target, work what, const node_ptr& also_after) {
  std::vector<node_ptr> after = outstanding(*target);
  after.push_back(also_after);
  after.push_back(immortal<stream_registry>().barriers[target->device]);
  if (target->blocking()) after.push_back(default_stream(target->device, every_thread)->last);
  auto& busy = immortal<stream_registry>().busy;
  std::erase(busy, target);
  std::erase_if(busy, [&](const stream_ptr& each) {
    if (each->last->finished) note_idle(*each);
    return each->last->finished;
  });
  target->last = submit(std::move(what), std::move(after));
  busy.push_back(target);
}

std::vector<node_ptr> outstanding_on(int device) {
  auto& streams = immortal<stream_registry>();
  std::vector<node_ptr> nodes{streams.idle[{device, false}], streams.idle[{device, true}],
                              streams.barriers[device]};
  for (const stream_ptr& each : streams.busy) {
    if (each->device == device) nodes.push_back(each->last);
  }
  return nodes;
}

void wait_for_captured(const stream_ptr& target, const position& point) {
  capture& source = *point.capturing;
  require(!source.streams.empty());
  if (target->legacy) violate(source, cudaErrorStreamCaptureImplicit);
  if (!target->capturing) {
    target->capturing = point.capturing;
    source.streams.push_back(target);
  } else if (target->capturing != point.capturing) {
    source.invalidated = true;
    violate(*target->capturing, cudaErrorStreamCaptureMerge);
  }
  target->frontier.insert(target->frontier.end(), point.frontier.begin(), point.frontier.end());
}

}  // namespace

cudaStream_t create_stream(unsigned flags, int priority) {
  const stream_ptr added = new_stream(current_device());
  added->flags = flags;
  added->priority = priority;
  return added->handle = immortal<stream_registry>().created.add(added);
}

void destroy_stream(cudaStream_t handle) {
  require(handle != nullptr && handle != cudaStreamLegacy && handle != cudaStreamPerThread,
          cudaErrorInvalidResourceHandle);
  const capture_ptr capturing = find_stream(handle)->capturing;
  if (capturing && capturing->streams.front() == find_stream(handle)) {
    die("cudaStreamDestroy was called on a stream whose capture has not been ended");
  }
  immortal<stream_registry>().created.erase(handle);
}

stream_ptr find_stream(cudaStream_t handle, int device) {
  if (handle == nullptr || handle == cudaStreamLegacy) return default_stream(device, every_thread);
  if (handle == cudaStreamPerThread) return default_stream(device, this_thread());
  return immortal<stream_registry>().created.at(handle, "stream");
}

void require_usable(const stream& target) {
  if (const capture_ptr other = capture_barring(target)) {
    violate(*other, cudaErrorStreamCaptureImplicit);
  }
  require(!target.capturing || !target.capturing->invalidated, cudaErrorStreamCaptureInvalidated);
}

void enqueue(const stream_ptr& target, work what) {
  require_usable(*target);
  what.place.stream = target->name();
  watch_for_races_at_exit();
  if (!target->capturing) {
    append(target, std::move(what), nullptr);
    return;
  }
  auto& steps = target->capturing->body.steps;
  steps.push_back({std::move(what), target->frontier});
  target->frontier = {steps.size() - 1};
}

void enqueue_across(const stream_ptr& target, work what, const std::set<int>& devices) {
  for (const int device : devices) wait_for(target, {submit({}, outstanding_on(device)), {}, {}});
  enqueue(target, std::move(what));
  for (const int device : devices) immortal<stream_registry>().barriers[device] = target->last;
}

position mark(const stream_ptr& source) {
  require_usable(*source);
  if (!source->capturing) append(source, {}, nullptr);
  return static_cast<const position&>(*source);
}

void wait_for(const stream_ptr& target, const position& point) {
  require_usable(*target);
  if (point.capturing) {
    wait_for_captured(target, point);
  } else if (point.last) {
    if (target->capturing) violate(*target->capturing, cudaErrorStreamCaptureIsolation);
    append(target, {}, point.last);
  }
}

std::vector<node_ptr> outstanding(const stream& target) {
  std::vector<node_ptr> nodes{target.last};
  if (!target.legacy) return nodes;
  nodes.push_back(immortal<stream_registry>().idle[{target.device, true}]);
  for (const stream_ptr& other : immortal<stream_registry>().busy) {
    if (other->device == target.device && other->blocking()) nodes.push_back(other->last);
  }
  return nodes;
}

void finish_device(int device) { finish(outstanding_on(device)); }

std::vector<capture_ptr>& captures() { return immortal<stream_registry>().captures; }

void violate(capture& broken, cudaError_t code) {
  broken.invalidated = true;
  throw cuda_failure{code};
}

capture_ptr capture_barring(const stream& target) {
  if (!target.legacy) return nullptr;
  for (const capture_ptr& each : captures()) {
    for (const stream_ptr& member : each->streams) {
      if (member->device == target.device && member->blocking()) return each;
    }
  }
  return nullptr;
}

void forbid_while_capturing() {
  const cudaStreamCaptureMode mine = this_cuda_thread().capture_mode;
  if (mine == cudaStreamCaptureModeRelaxed) return;
  for (const capture_ptr& each : captures()) {
    const bool forbidden =
        each->thread == this_thread()
            ? each->mode != cudaStreamCaptureModeRelaxed
            : each->mode == cudaStreamCaptureModeGlobal && mine == cudaStreamCaptureModeGlobal;
    if (forbidden) violate(*each, cudaErrorStreamCaptureUnsupported);
  }
}

void forbid_while_device_captures(int device) {
  for (const capture_ptr& each : captures()) {
    for (const stream_ptr& member : each->streams) {
      if (member->device == device) violate(*each, cudaErrorStreamCaptureUnsupported);
    }
  }
}

}  // namespace sim
