#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "castiron/c_api.h"
#include "castiron/tensor.h"

namespace castiron::runner {

/// An engine and one context, through the C API. A status other than CASTIRON_OK is thrown as an Error.
class Session {
 public:
  /// `options` are keys and values in turn.
  Session(const std::string& plan, std::span<const std::string> options);

  std::string device() const { return castiron_engine_device(engine_.get()); }
  /// Which part of the plan runs, and why those before it do not.
  std::string choice() const { return castiron_engine_choice(engine_.get()); }
  std::vector<castiron_port> inputs() const { return ports(castiron_engine_input); }
  std::vector<castiron_port> outputs() const { return ports(castiron_engine_output); }
  bool has_state() const { return castiron_engine_state(engine_.get(), 0) != nullptr; }

  /// The tensor is kept for all later runs.
  void set_input(const std::string& name, const Tensor& tensor);
  /// Runs once, and waits.
  void run();
  void reset_state();
  /// A copy of an output of the last run.
  Tensor output(const std::string& name);

 private:
  std::vector<castiron_port> ports(decltype(&castiron_engine_input) port_at) const;

  std::vector<Tensor> bound_;
  std::unique_ptr<castiron_engine, decltype(&castiron_engine_free)> engine_{nullptr, castiron_engine_free};
  std::unique_ptr<castiron_context, decltype(&castiron_context_free)> context_{nullptr,
                                                                               castiron_context_free};
};

}  // namespace castiron::runner
