#pragma once

#include <map>
#include <mutex>

#include "base/options/table.h"
#include "hosts/triton/api.h"

namespace castiron::triton {

/// One version of a model of the repository. Its instances on one device share the weights.
class Model {
 public:
  /// Reads the plan, and completes the configuration if the server asks for that.
  explicit Model(ModelHandle* handle);

  Engine engine_for(InstanceKind kind, int device);
  /// The most rows of several requests that may run together; 0 if each must run alone.
  int64_t joined_rows() const { return joined_rows_; }
  /// Whether the first axis of each request counts its rows.
  bool is_batched() const { return is_batched_; }

 private:
  OpenOptions options_;
  std::optional<Plan> plan_;
  bool is_batched_ = false;
  int64_t joined_rows_ = 0;
  std::mutex mutex_;
  std::map<std::string, Engine> engines_;
};

}  // namespace castiron::triton
