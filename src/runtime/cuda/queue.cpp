#include "runtime/cuda/queue.h"

#include <utility>

#include "castiron/error.h"

namespace castiron::cuda {

Queue::Queue() { *error_slot() = 0; }

Queue::Run::Run(Queue& queue, void* stream) : queue_(queue) {
  if (stream == nullptr) {
    if (queue.pending_ == Pending::kEvent) queue.finished_.hold_up(queue.stream_);
    queue.pending_ = Pending::kOwnStream;
    return;
  }
  if (is_capturing(stream)) {
    // A graph cannot depend on work outside it, so that must be over before the first replay.
    relaxed_.emplace();
    queue.synchronize();
    queue.is_captured_ = queue.was_captured_ = true;
  } else {
    const uint64_t id = id_of(stream);
    if (queue.pending_ == Pending::kOwnStream) queue.finished_.record(queue.stream_);
    if (queue.pending_ == Pending::kOwnStream ||
        (queue.pending_ == Pending::kEvent && id != queue.event_stream_))
      queue.finished_.hold_up(stream);
    queue.pending_ = Pending::kEvent;
    queue.event_stream_ = id;
  }
  queue.stream_ = stream;
}

Queue::Run::~Run() {
  void* const stream = std::exchange(queue_.stream_, queue_.own_stream_.handle());
  if (std::exchange(queue_.is_captured_, false) || stream == queue_.stream_) return;
  try {
    queue_.finished_.record(stream);
  } catch (const Error&) {
    // The device has failed, which the next call reports.
    queue_.pending_ = Pending::kOwnStream;
  }
}

void Queue::synchronize() {
  if (is_captured_) return;
  if (stream_ != own_stream_.handle() || pending_ == Pending::kOwnStream) {
    cuda::synchronize(stream_);
  } else if (pending_ == Pending::kEvent) {
    finished_.synchronize();
  }
}

}  // namespace castiron::cuda
