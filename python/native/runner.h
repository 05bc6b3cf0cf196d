#pragma once

#include <vector>

#include "bindings.h"
#include "result_memory.h"

namespace castiron::python {

/// An engine with a context for each call that is under way.
class Runner {
 public:
  Runner(const Plan& plan, const EngineOptions& options)
      : engine_(plan, options), memories_(engine_.outputs().size()) {}
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  const Engine& engine() const { return engine_; }

  /// Gives every output by name. Those in `out` are written to the caller's arrays, all of which are checked
  /// before any is written.
  nb::dict run(const nb::dict& inputs, const nb::dict& out);

  /// Throws if the GPU can no longer run anything for this process, as after an illegal access.
  void check_device() const;

 private:
  friend class OwnContext;

  Engine engine_;
  /// For each output.
  std::vector<ResultMemory> memories_;
  /// Guarded by the GIL. A lock of its own could be held by another thread at a fork, and stay so in the
  /// child.
  std::vector<Context> idle_;
};

/// One context that the caller keeps, with its state. The runner must outlive it.
class OwnContext {
 public:
  explicit OwnContext(const Runner& runner) : runner_(runner), context_(runner.engine()) {}

  /// As Runner::run().
  nb::dict run(const nb::dict& inputs, const nb::dict& out);
  void write_state(std::string_view name, nb::handle value);
  void copy_state_from(OwnContext& source);

  /// Calls `use` with the context, without the GIL.
  template <class Use>
  auto with_context(Use use) {
    const Claim claim(*this);
    const WithoutGil unlocked;
    return use(context_);
  }

 private:
  /// Refuses a second thread. It is made and ends with the GIL.
  class Claim {
   public:
    explicit Claim(OwnContext& owner);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { owner_.is_claimed_ = false; }

   private:
    OwnContext& owner_;
  };

  const Runner& runner_;
  Context context_;
  bool is_claimed_ = false;
};

}  // namespace castiron::python
