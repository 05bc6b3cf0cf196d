#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "castiron/tensor.h"

namespace castiron {

namespace detail {
struct PlanData;
class EngineState;
class ContextState;
}  // namespace detail

/// A weight of the model, as a refittable plan knows it.
struct WeightInfo {
  std::string name;
  /// Those of weights that are tied to it, and that of its PyTorch module's weight if the exporter lost it.
  /// Under the latter it has the module's order of axes.
  std::vector<std::string> aliases;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  /// Whether only its present values are accepted, since it is quantized or the plan's code depends on them.
  bool is_fixed = false;
  /// Whether the plan is stripped of it.
  bool is_missing = false;
};

/// Some or all of a model's weights, by name, in host memory.
using WeightMap = std::map<std::string, Tensor>;

/// Adds `scale` * `b` `a` to a layer's weight. `a` is [rank, inputs...] and `b` is [outputs, rank], in any
/// float type, whichever order of axes the weight has.
struct LoraLayer {
  std::string weight;
  Tensor a, b;
  double scale = 1;
};

struct Lora {
  std::vector<LoraLayer> layers;
  /// Weights that it brings whole, such as a classifier's.
  WeightMap replaced;
};

/// A compiled network. It holds machine code: trust a plan as you would trust a program.
class CASTIRON_API Plan {
 public:
  /// Reads a plan file, which may then change or go. A damaged file is refused.
  static Plan load(const std::filesystem::path& path);

  /// Like load(), but maps the file: the start is faster, and processes share its pages. The file must not be
  /// overwritten in place while the plan or an engine of it lives. Renaming a new file over it is safe.
  static Plan map(const std::filesystem::path& path);

  /// Reads a plan from memory, which may then change or go.
  static Plan from_bytes(std::span<const std::byte> bytes);

  /// Writes the plan. `path` is replaced only once the new file is complete.
  void save(const std::filesystem::path& path) const;
  /// What save() would write: in a new vector, or in the first byte_size() bytes of `target`.
  std::vector<std::byte> to_bytes() const;
  void to_bytes(std::span<std::byte> target) const;
  size_t byte_size() const;

  /// The options that it was built with and that are not the defaults, as keys and values for set_option().
  /// No path is among them. INT8's ranges and the layers that `max_error` raised are, as if they had been
  /// given.
  std::vector<std::pair<std::string, std::string>> options() const;

  /// What an ONNX model says of itself, where it does: "producer_name", "graph_name", "domain", "description"
  /// and "version", and "metadata.KEY" for each of its metadata_props.
  std::map<std::string, std::string> properties() const;

  /// Empty unless it was built as refittable.
  std::vector<WeightInfo> weights() const;
  /// A plan with these weights in place of its own, which it copies. A wrong name, shape or type, or a value
  /// that the plan's precision cannot hold, is refused.
  Plan refitted(const WeightMap& weights) const;
  Plan merged(const Lora& lora) const;
  /// A plan without the refittable weights. No engine takes it until it is refitted with all of them.
  Plan stripped() const;

  explicit Plan(std::shared_ptr<const detail::PlanData> data) : data_(std::move(data)) {}
  const detail::PlanData& data() const { return *data_; }

 private:
  std::shared_ptr<const detail::PlanData> data_;
};

/// One axis of an input or output. It is fixed when `min == max`.
struct Axis {
  std::string name;            ///< The model's name for a dynamic axis, or the formula of an output's.
  int64_t min = 0;             ///< The smallest extent.
  int64_t opt = 0;             ///< The extent that the plan was tuned for.
  std::optional<int64_t> max;  ///< The largest extent; none if unbounded.
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  std::vector<Axis> axes;
  /// For an input that is used as an index: values in [0, limit) are valid.
  std::optional<int64_t> index_limit;
  /// Other names that it answers to, such as "x:0" for TensorFlow's "x".
  std::vector<std::string> aliases;
  /// For an input: whether a run may leave it out, and whether it then has a value from the model.
  bool is_optional = false;
  bool has_default = false;

  bool answers_to(std::string_view wanted) const {
    return name == wanted || std::find(aliases.begin(), aliases.end(), wanted) != aliases.end();
  }
};

/// A tensor that each context keeps from one run to the next. It has the name of the model's input, and
/// answers to that of the output too.
struct StateInfo : TensorInfo {
  /// The axis whose extent runs change, such as the tokens of a cache. Its `max` is the capacity.
  std::optional<int> length_axis;
};

enum class Memory : uint8_t { kHost, kDevice };

/// A source of memory for an engine's weights on a GPU, and for all that its contexts work in. Both functions
/// may be called from any thread that uses the engine, with its GPU's primary context current.
struct Allocator {
  /// Any alignment will do. Null means that there is no more.
  std::function<void*(size_t bytes, Memory memory)> allocate;
  /// No queued work uses the memory any more. It must not throw.
  std::function<void(void* data, Memory memory)> free;
};

struct EngineOptions {
  /// "auto" takes the first device of the plan that this machine has; or "cpu", "cuda", "cuda:N".
  std::string device = "auto";
  /// CPU threads; 0 takes every core that the process may use.
  int threads = 0;
  /// Shared libraries with the custom operators that the plan uses.
  std::vector<std::filesystem::path> plugins;
  /// Random operators draw new numbers for each run and context. With a seed, the n-th run of the engine's
  /// k-th context always draws the same.
  std::optional<uint64_t> seed;
  /// Unless it is set, memory comes from the system and the driver.
  Allocator allocator;
};

/// A plan loaded on a device. Copies share it, and any number of threads may use or refit it.
class CASTIRON_API Engine {
 public:
  explicit Engine(const Plan& plan, const EngineOptions& options = {});

  const std::vector<TensorInfo>& inputs() const;
  /// inputs(), and then those that have a default value.
  const std::vector<TensorInfo>& all_inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  /// Empty unless the plan keeps state.
  const std::vector<StateInfo>& states() const;

  /// The ordinal of the CUDA device, or none on the CPU.
  std::optional<int> cuda_device() const;

  /// The driver's name of the card, or "cpu".
  const std::string& device_name() const;

  /// Which part of the plan runs, and why those before it do not.
  const std::string& choice() const;

  /// Whether the compiler proved that row i of each output, along its first axis, depends only on row i of
  /// the inputs. Requests that feed no input with a default can then be joined into one batch without
  /// affecting each other.
  bool rows_are_independent() const;

  /// As Plan::refitted(). Runs that have started finish on the old weights, and later ones of every context
  /// take the new. After an error nothing has changed. A LoRA stays merged, into the new weights.
  void refit(const WeightMap& weights);
  /// Merges a LoRA in place of any earlier one. An empty one gives the engine's own weights back exactly.
  void set_lora(const Lora& lora);
  /// A refittable engine's plan, with the weights that it now runs.
  Plan plan() const;

 private:
  friend class Context;
  std::shared_ptr<detail::EngineState> state_;
};

/// A dense row-major array that someone else owns. Device addresses belong to the primary context of the
/// engine's device, the one that the CUDA runtime and PyTorch use.
struct TensorView {
  DType dtype = DType::kF32;
  std::span<const int64_t> shape;
  const void* data = nullptr;
  Memory memory = Memory::kHost;
};

/// The working memory of one inference at a time, and the state of a plan that keeps one. Use one context for
/// each thread, stream or sequence. After an Error the context stays usable, and its state is as it was.
class CASTIRON_API Context {
 public:
  explicit Context(const Engine& engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Runs on host tensors, waits, and returns every output. Replaces earlier set_input() calls.
  std::map<std::string, Tensor> run(const std::map<std::string, Tensor>& inputs);

  /// Binds an input until it is bound again. The elements must stay valid until each run has finished.
  void set_input(std::string_view name, const TensorView& input);
  /// Ends that binding, so that later runs leave an optional input out.
  void unset_input(std::string_view name);

  /// Makes runs write an output to the caller's buffer. One that overlaps an input costs a copy, and one that
  /// overlaps another output is refused by the run. A null `data` goes back to the context's own buffer.
  void set_output(std::string_view name, void* data, size_t capacity_bytes, Memory memory);

  /// The shape that each output will have for the inputs that are set. There is none for one whose size
  /// depends on data.
  std::vector<std::optional<std::vector<int64_t>>> output_shapes();

  /// The size of the workspace that a run needs for the inputs that are set.
  size_t workspace_bytes();
  /// Makes runs keep their intermediate tensors in the caller's memory, which is on the engine's device.
  /// Nothing stays in it between runs, so contexts whose runs do not overlap may share one. Outputs, and
  /// tensors whose size depends on data, lie elsewhere. A null `data` goes back to the context's own memory.
  void set_workspace(void* data, size_t capacity_bytes);

  /// Starts a run. On the CPU it returns when done. On a GPU it is queued on `stream` (a CUstream or
  /// cudaStream_t) and may return early. Null is the context's own stream, which is ordered with the work on
  /// CUDA's default stream. The stream may be capturing a CUDA graph, and may be destroyed after the call.
  /// With state, it cannot be captured, and first waits for the run before if a kernel of that may fail.
  void enqueue(void* stream = nullptr);

  /// Waits for the runs queued so far, and throws if one met an index that is out of range.
  void synchronize();

  /// For a caller that does not wait: a word that stops being 0 when a run meets such an index, until
  /// synchronize() reports that. The host and kernels can read it. Null if no run can fail after enqueue().
  const int* failure_flag() const;

  /// The shape and place of an output of the last enqueue(), valid until the next one.
  TensorView output(std::string_view name) const;

  /// Waits as synchronize() does, and copies that output to the start of `target`, which is host memory.
  void copy_output(std::string_view name, std::span<std::byte> target);

  // The state. Each of these first waits as synchronize() does, and is complete when it returns.

  /// Goes back to the start: a state with a length is empty, a variable has its saved value, and any other is
  /// zeros.
  void reset_state();
  std::vector<int64_t> state_shape(std::string_view name);
  Tensor read_state(std::string_view name);
  void write_state(std::string_view name, const TensorView& value);
  /// Takes a copy of all the state of another context of the same engine, which no other thread may be using.
  void copy_state_from(Context& source);
  /// Keeps the first `length` positions of each state that has a length. It is refused if runs also change a
  /// state that has none, since that cannot go back.
  void truncate_state(int64_t length);
  /// Makes row i of each state its former row `rows[i]`, as beam search does. Rows may repeat, and their
  /// count may change. They lie along the axis of the inputs' batch; give `axis` if the plan cannot tell
  /// that.
  void reorder_state(std::span<const int64_t> rows, std::optional<int> axis = std::nullopt);

 private:
  std::unique_ptr<detail::ContextState> state_;
};

}  // namespace castiron
