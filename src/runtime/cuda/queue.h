#pragma once

#include <optional>

#include "runtime/cuda/device.h"

namespace castiron::cuda {

/// The GPU side of a context: the stream of the current run, and the order between runs. They share working
/// memory, so each must follow the one before, whatever their streams. A caller's stream is used only during
/// its run, since the caller may then destroy it; an event stands for it afterwards.
class Queue {
 public:
  /// Puts the queue on a caller's stream, or on its own for null, for its lifetime.
  class Run {
   public:
    Run(Queue& queue, void* stream);
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run();

   private:
    Queue& queue_;
    std::optional<RelaxedCaptureScope> relaxed_;
  };

  Queue();

  void* stream() const { return stream_; }
  /// An idle stream on which to record the context's own CUDA graphs.
  void* capture_stream() const { return capture_stream_.handle(); }
  /// Whether the current run is being recorded in a CUDA graph of the caller's.
  bool is_captured() const { return is_captured_; }
  /// Whether any run was. That graph holds the addresses of the working memory, so none may be freed.
  bool was_captured() const { return was_captured_; }
  /// Where a kernel whose check fails writes the message's number plus one.
  int* error_slot() const { return static_cast<int*>(error_slot_.get()); }

  /// Waits for all that has been queued, apart from what is being captured.
  void synchronize();

 private:
  enum class Pending : uint8_t { kNothing, kOwnStream, kEvent };

  Stream own_stream_{Stream::Kind::kBlocking};
  Stream capture_stream_;
  Event finished_{Event::Kind::kUntimed};
  Handle error_slot_ = allocate_pinned(sizeof(int));
  void* stream_ = own_stream_.handle();
  Pending pending_ = Pending::kNothing;
  uint64_t event_stream_ = 0;  // The id of the stream on which `finished_` was recorded.
  bool is_captured_ = false;
  bool was_captured_ = false;
};

}  // namespace castiron::cuda
