// What a plan holds, for people and tools. It needs no device.
#pragma once

#include <string>
#include <vector>

#include "castiron/runtime.h"

namespace castiron {

namespace fb {
struct StepT;
struct VariantT;
}  // namespace fb

struct StepSummary {
  std::string kind;    ///< "conv", "matmul", "loop", "copy", "if", ...
  std::string device;  ///< "cpu" or "cuda"
  std::string tactic;
  std::vector<std::string> sources;  ///< The model's nodes that were fused into it.
  int depth = 0;                     ///< How many ifs and loops enclose it.
  std::string precision, size;       ///< Of a kernel. Its further launches have neither.
};

struct WeightSummary {
  std::string name;  ///< The model's. A weight that was made from several has all of their names.
  int64_t bytes = 0;
};

struct VariantSummary {
  std::string device;        ///< "cpu" or "cuda"
  std::string architecture;  ///< "x86_64", "sm_90", ...
  std::string precision;
  std::vector<TensorInfo> inputs, outputs;
  std::vector<StepSummary> steps;
  int64_t weight_bytes = 0;
  int64_t arena_bytes = 0;  ///< At the shapes tuned for.
  std::vector<std::string> custom_operators, libraries;
  /// Those that have a name, in the order of their first use.
  std::vector<WeightSummary> weights;
  /// The oldest CUDA whose driver loads it, such as "12.0". Empty on the CPU.
  std::string least_cuda;
  std::vector<StateInfo> states;
};

struct PlanSummary {
  int format_version = 0;
  int64_t file_bytes = 0;
  std::vector<VariantSummary> variants;
  std::vector<std::pair<std::string, std::string>> options;  ///< See Plan::options().
  std::vector<WeightInfo> model_weights;                     ///< See Plan::weights().
};

PlanSummary summarize(const Plan& plan);
VariantSummary summarize(const Plan& plan, const fb::VariantT& variant);
StepSummary summarize(const fb::VariantT& variant, const fb::StepT& step, int depth);

/// Whether the bytes start as a plan file does.
bool looks_like_plan(std::span<const std::byte> bytes);

}  // namespace castiron
