#include "tools/editing/edit.h"

#include <numeric>
#include <regex>

#include "base/error.h"
#include "base/process.h"
#include "tools/editing/onnx_editor.h"
#include "tools/editing/onnx_file.h"
#include "tools/editing/reducible.h"

namespace castiron {
namespace {

// The first line says how it ended, and the second why. Later ones may list several causes.
std::string essence_of(const std::string& failure) {
  constexpr size_t kLongest = 1000;
  static const std::regex kParticulars(R"('[^']*'|\[.*\]|[0-9]+)");
  const size_t first_end = std::min(failure.find('\n'), failure.size());
  const std::string cause =
      failure.substr(first_end, std::min(failure.find('\n', first_end + 1) - first_end, kLongest));
  return failure.substr(0, first_end) + std::regex_replace(cause, kParticulars, "");
}

class Reducer {
 public:
  Reducer(Reducible& model, const ReduceOptions& options, std::filesystem::path trial)
      : model_(model), options_(options), trial_(std::move(trial)), kept_(model.node_count()) {
    std::iota(kept_.begin(), kept_.end(), 0);
  }

  Reduction run(const std::filesystem::path& source, const std::filesystem::path& destination) {
    const std::optional<std::string> original = failure_of(kept_, false);
    if (!original)
      fail_invalid("'{}' does not fail this check, so there is nothing to reduce", source.string());
    essence_ = essence_of(result_.failure = *original);
    for (size_t run = kept_.size(); run > 1;) remove_runs(run = (run + 1) / 2);
    while (remove_runs(1)) {
    }
    show_progress(0);
    if (options_.anonymize && !fails_alike(kept_, true)) {
      fail_invalid(
          "the {} nodes that are left fail only with their own names or weights; reduce it without "
          "--anonymize",
          kept_.size());
    }
    model_.write(kept_, options_.anonymize, destination);
    result_.nodes_before = model_.node_count();
    result_.nodes_after = kept_.size();
    return result_;
  }

 private:
  std::optional<std::string> failure_of(std::span<const int> nodes, bool anonymous) {
    if (!model_.write(nodes, anonymous, trial_)) return std::nullopt;
    ++result_.trials;
    return options_.check(trial_);
  }

  bool fails_alike(std::span<const int> nodes, bool anonymous) {
    const std::optional<std::string> failure = failure_of(nodes, anonymous);
    if (!failure || essence_of(*failure) != essence_) return false;
    result_.failure = *failure;
    return true;
  }

  // From the end, because what follows a broken node has no types to cut at. Gives whether any run went.
  bool remove_runs(size_t length) {
    const size_t before = kept_.size();
    for (size_t end = kept_.size(); end > 0; end -= std::min(end, length)) {
      std::vector<int> fewer = kept_;
      fewer.erase(fewer.begin() + static_cast<ptrdiff_t>(end - std::min(end, length)),
                  fewer.begin() + static_cast<ptrdiff_t>(end));
      show_progress(kept_.size());
      if (!fewer.empty() && fails_alike(fewer, false)) kept_ = std::move(fewer);
    }
    return kept_.size() < before;
  }

  void show_progress(size_t left) const {
    if (options_.on_progress)
      options_.on_progress({"removing nodes", model_.node_count() - left, model_.node_count()});
  }

  Reducible& model_;
  const ReduceOptions& options_;
  std::filesystem::path trial_;
  std::vector<int> kept_;
  std::string essence_;
  Reduction result_;
};

}  // namespace

void rewrite_onnx(const std::filesystem::path& source, const ImportOptions& options, bool folds,
                  const std::filesystem::path& destination) {
  if (format_of_model(source) != ModelFormat::kOnnx)
    fail_unsupported("'{}' is not an ONNX model; to cut another, give --input and --output to build",
                     source.string());
  onnx::check_room_for_weights(destination, source);
  onnx::write_whole(onnx::Editor(source, options, folds).whole(), destination, source);
}

Reduction reduce_model(const std::filesystem::path& source, const ReduceOptions& options,
                       const std::filesystem::path& destination) {
  const ModelFormat format = format_of_model(source);
  if (format == ModelFormat::kTvm || format == ModelFormat::kPytorch) {
    fail_unsupported("'{}' is a {}; reduce takes ONNX models and GraphDefs", source.string(),
                     format == ModelFormat::kTvm ? "TVM graph" : "PyTorch program");
  }
  const bool is_onnx = format == ModelFormat::kOnnx;
  if (is_onnx) onnx::check_room_for_weights(destination, source);
  const std::unique_ptr<Reducible> model =
      (is_onnx ? reducible_onnx : reducible_graph_def)(source, options.import);
  const TemporaryFolder folder;
  return Reducer(*model, options, folder.path() / (is_onnx ? "trial.onnx" : "trial.pb"))
      .run(source, destination);
}

}  // namespace castiron
