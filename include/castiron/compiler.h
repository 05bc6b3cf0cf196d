#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "castiron/runtime.h"

namespace castiron {

/// The precision of the heavy arithmetic. It does not change the types of inputs and outputs.
enum class Precision : uint8_t { kFp32, kTf32, kFp16, kBf16, kInt8, kFp8 };

/// Whether a GPU may skip the zeros of weights that have at most two others in each four. kForce first prunes
/// all weights to that pattern, which changes the results.
enum class Sparsity : uint8_t { kDisable, kEnable, kForce };

/// How the weights of GEMMs and embeddings are stored. kFloat leaves them as the model has them.
enum class WeightFormat : uint8_t { kFloat, kInt8, kFp8, kInt4 };

/// The shapes that one input may take, and the one to tune for. All three are equal for a fixed shape.
/// `input` may instead name a dynamic axis, whose shapes then have one extent, and may hold `*` and `?`.
struct ShapeRange {
  std::string input;
  std::vector<int64_t> min, opt, max;
};

/// How far a long phase of the build has come.
struct Progress {
  std::string phase;
  size_t done = 0;
  size_t total = 0;
};

/// The precision of the model's nodes whose names match; `*` and `?` are wildcards.
struct LayerPrecision {
  std::string pattern;
  Precision precision = Precision::kFp32;
};

/// The format for the weights of the model's nodes whose names match; `*` and `?` are wildcards.
struct LayerWeights {
  std::string pattern;
  WeightFormat format = WeightFormat::kFloat;
};

/// Each context keeps `output`, and feeds it to `input` in its next run. A `*` in both pairs many.
struct StatePair {
  std::string output, input;
};

/// The form in which the caller has the inputs and outputs whose names match; `*` and `?` are wildcards.
struct IoFormat {
  std::string name;
  /// None is the model's.
  std::optional<DType> dtype;
  /// Whether the model's second axis comes last, and the multiple to which its extent is then padded.
  bool channels_last = false;
  int channel_multiple = 1;
};

/// A number for such tensors, or one for each of their channels.
struct IoValues {
  std::string name;
  std::vector<double> values;
};

/// Typical values for all of a model's inputs. It may hold any number of samples, whatever the plan's batch.
struct SampleBatch {
  std::map<std::string, Tensor> inputs;
  /// Where it came from, such as a file's name, for messages.
  std::string origin;
  /// How many batches there are in all, for the progress; 0 if unknown.
  size_t total = 0;
};

/// Gives batch number `index` for a plan with these inputs, or none after the last. The index counts up from
/// 0, and starts again for each pass over the samples.
using SampleIterator =
    std::function<std::optional<SampleBatch>(size_t index, const std::vector<TensorInfo>& inputs)>;

/// How INT8 finds the range of each tensor.
struct Calibration {
  /// The range with the least squared error from rounding and clipping; the largest magnitude; the range that
  /// loses the least information; or the one that holds `percentile` percent of the values.
  enum class Method : uint8_t { kMse, kMinMax, kEntropy, kPercentile };

  Method method = Method::kPercentile;
  double percentile = 99.999;
  /// A calibration cache in TensorRT's format. The samples, if any, give only the ranges that it lacks.
  std::filesystem::path cache;
  /// Where to write the ranges, in the same format.
  std::filesystem::path save_cache;
  /// The largest magnitudes of some tensors, by their names. They take the place of any others.
  std::map<std::string, double> ranges;
};

struct CompileOptions {
  /// "auto", "cpu", "cuda", "cuda:N", or a list such as "cuda,cpu" to put both in one plan.
  std::string device = "auto";
  /// GPU architectures to build for in place of this machine's, such as "sm_86".
  std::vector<std::string> targets;
  /// Unless it is set, the one that the model asks for, or else kFp32.
  std::optional<Precision> precision;
  /// Inputs that are not named keep their dynamic axes, unbounded. Naming an input again starts another
  /// range, which is tuned for itself; an input named once has that shape in every range.
  std::vector<ShapeRange> shapes;
  /// Tensors at which to cut the graph.
  std::vector<std::string> inputs, outputs;
  /// The CPU thread count to tune for; 0 takes every core that the process may use.
  int threads = 0;
  /// Whether parts of a GPU plan may run on the CPU.
  bool allow_fallback = true;
  /// Names of nodes that a GPU plan runs on the CPU; `*` and `?` are wildcards.
  std::vector<std::string> pin_to_cpu;
  /// Fewer GPU kernels than this between two CPU segments run on the CPU too.
  int min_segment_size = 3;
  /// 0 times nothing and takes the cost model's choice; 1 to 3 time more and more candidates.
  int effort = 2;
  /// The most scratch memory that one kernel may use, in bytes.
  std::optional<int64_t> workspace;
  /// Wherever a tactic's name matches this pattern (`*` and `?` are wildcards), only such tactics compete.
  std::string force_tactic;
  /// Whether a GPU kernel may start while the one before it drains (sm_90 and later).
  bool dependent_launch = true;
  /// Shared libraries with custom operators.
  std::vector<std::filesystem::path> plugins;
  /// Receives remarks for the user: the device taken, warnings, and what runs where.
  std::function<void(const std::string&)> on_note;
  std::function<void(const Progress&)> on_progress;
  /// Inputs to fix, each with its value as text: a number, "true" or "false", or several joined by commas.
  std::vector<std::pair<std::string, std::string>> constants;
  /// The signature of a SavedModel, and the tags of its graph. Empty takes the only one, or that for serving.
  std::string signature;
  std::vector<std::string> tags;
  /// The names of graph rewrites to leave out; "all" leaves out every one.
  std::vector<std::string> disabled_passes;
  /// Receives the graph as text: as it was imported, and after each pass that changed it.
  std::function<void(const std::string& pass, const std::string& graph)> on_graph;
  /// Exceptions to `precision`. Of several that match a layer, the last wins.
  std::vector<LayerPrecision> layer_precisions;
  /// The data for calibrating INT8 and for `max_error`.
  SampleIterator samples;
  Calibration calibration;
  /// Layers are raised in precision until no output's relative error against FP32 on `samples` is larger.
  std::optional<double> max_error;
  /// Libraries whose kernels compete with Castiron's own: "cublaslt", "cudnn" and "onednn". The plan then
  /// needs those that win.
  std::vector<std::string> tactic_libraries;
  /// The folder of the files that the model keeps its weights in. By default, the model's own.
  std::filesystem::path external_data;
  /// A folder to write what `on_graph` receives to.
  std::filesystem::path graph_folder;
  /// Asked many times a second. If it gives true, the build ends with an Error of the kind kCancelled. Like
  /// all these functions, it is called on the thread that builds.
  std::function<bool()> should_cancel;
  /// The outputs that are kept from run to run. Neither they nor their inputs are the plan's own.
  std::vector<StatePair> states;
  /// It needs no `samples`, but rounds better with them.
  WeightFormat weights = WeightFormat::kFloat;
  /// Exceptions to `weights`. Of several that match a layer, the last wins.
  std::vector<LayerWeights> layer_weights;
  /// Whether the plan's weights can be replaced; see Plan::refitted().
  bool refittable = false;
  /// Makes the plan refittable, and leaves those weights out of it; see Plan::stripped().
  bool strip_weights = false;
  /// Of several that match a tensor, the last wins. The model's value is (the caller's - mean) * scale.
  std::vector<IoFormat> io_formats;
  std::vector<IoValues> io_means, io_scales;
  /// Whether a run fails if a finite value of the model overflows where the plan stores it in FP16.
  bool overflow_check = true;
  Sparsity sparsity = Sparsity::kDisable;
};

/// Sets an option from text. `key` is a flag of `castiron build` without its dashes, and `value` is what
/// follows that flag, or "true" or "false" if nothing does. A flag that may be repeated adds to its list.
CASTIRON_API void set_option(CompileOptions& options, std::string_view key, std::string_view value);

/// Compiles a model file. The format is told from the content.
CASTIRON_API Plan compile(const std::filesystem::path& model, const CompileOptions& options = {});
/// Compiles a model that is in memory. If its weights are in other files, set `external_data`.
CASTIRON_API Plan compile(std::span<const std::byte> model, const CompileOptions& options = {});

/// Reads new weights for a refittable plan: from a .safetensors or .npz file, or from a model, which must be
/// the plan's but for its weights. They may keep the file mapped. Of the options, only `plugins` and
/// `external_data` apply.
CASTIRON_API WeightMap read_weights(const Plan& plan, const std::filesystem::path& file,
                                    const CompileOptions& options = {});
/// The same from a model in memory.
CASTIRON_API WeightMap read_weights(const Plan& plan, std::span<const std::byte> model,
                                    const CompileOptions& options = {});

/// Reads a LoRA for a plan from the folder that PEFT saves, or from its .safetensors file. `scale` multiplies
/// that of adapter_config.json, and must be given if there is no such file.
CASTIRON_API Lora read_lora(const Plan& plan, const std::filesystem::path& adapter,
                            std::optional<double> scale = std::nullopt);

}  // namespace castiron
