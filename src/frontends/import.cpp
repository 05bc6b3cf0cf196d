#include "frontends/import.h"

#include <array>

#include "base/error.h"
#include "base/files.h"
#include "frontends/onnx/import_onnx.h"
#include "frontends/onnx/text_formats.h"
#include "frontends/pytorch/import_pytorch.h"
#include "frontends/tensorflow/import_tensorflow.h"
#include "frontends/tvm/import_tvm.h"
#include "frontends/zip_file.h"

namespace castiron {
namespace {

using namespace std::string_view_literals;

/// A kind of file that people take for a model.
struct Lookalike {
  size_t offset;
  std::string_view magic, what, remedy;
};

constexpr std::string_view kExportTorch =
    "load it in PyTorch and export it with torch.export or torch.onnx.export";
constexpr std::string_view kUnpack = "unpack it and name the model inside";
constexpr std::string_view kConvert = "convert it to ONNX with tf2onnx";

constexpr std::array kLookalikes = {
    Lookalike{0, "CASTIRON", "a plan", "run it as it is, or name the model that it was built from"},
    Lookalike{0, "\x80\2", "a Python pickle, such as a PyTorch checkpoint", kExportTorch},
    Lookalike{0, "\x80\3", "a Python pickle", kExportTorch},
    Lookalike{0, "\x80\4", "a Python pickle", kExportTorch},
    Lookalike{0, "\x80\5", "a Python pickle", kExportTorch},
    Lookalike{0, "\x89HDF", "an HDF5 file, such as a Keras model",
              "export it with keras.models.load_model(FILE).export(FOLDER), and name that folder"},
    Lookalike{2, "\0\0TFL3"sv, "a TensorFlow Lite model", kConvert},
    Lookalike{2, "\0\0ORTM"sv, "in ONNX Runtime's own format", "name the .onnx file that it was made from"},
    Lookalike{5, "\0\0\0{\""sv, "a safetensors file, which holds weights and no network", kExportTorch},
    Lookalike{0, "\xb7\x9c\x04\x05\x4f", "a params file of TVM's", "name the JSON graph beside it"},
    Lookalike{0, "GGUF", "a GGUF file", "export the original network to ONNX"},
    Lookalike{0, "ftrt", "a TensorRT engine", "name the .onnx file that it was built from"},
    Lookalike{0, "\x93NUMPY", "a NumPy array", "name an .onnx file"},
    Lookalike{0, "\x1f\x8b", "a gzip archive", kUnpack},
    Lookalike{257, "ustar", "a tar archive", kUnpack},
};

void reject_lookalike(std::string_view content, const std::filesystem::path& path) {
  const auto refuse = [&](std::string_view what, std::string_view remedy) {
    fail_invalid("'{}' is {}, not an ONNX model; {}", path.string(), what, remedy);
  };
  for (const Lookalike& kind : kLookalikes) {
    // That far in, a model's own names may spell anything.
    if (kind.offset > 8 && onnx::starts_like_model(content)) continue;
    if (content.size() > kind.offset && content.substr(kind.offset).starts_with(kind.magic))
      refuse(kind.what, kind.remedy);
  }
  const size_t start = content.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos) return;
  if (content[start] == '<') refuse("a web page", "download the file itself, by its raw or download link");
}

}  // namespace

ModelFormat format_of_model(const std::filesystem::path& path, const ImportOptions& options) {
  if (std::error_code unreadable; !options.content && std::filesystem::is_directory(path, unreadable))
    return ModelFormat::kTensorFlow;
  const std::shared_ptr<const MappedFile> file = options.open(path);
  reject_placeholder_file(*file, path, "model");
  if (ZipFile::starts_like_one(file->text())) return ModelFormat::kPytorch;
  onnx::reject_text_format(file->text(), path);
  if (tensorflow::starts_like_model(file->text())) return ModelFormat::kTensorFlow;
  if (tvm::starts_like_json(file->text())) return ModelFormat::kTvm;
  reject_lookalike(file->text(), path);
  return ModelFormat::kOnnx;
}

CompileOptions with_model_defaults(const std::filesystem::path& path, const ImportOptions& import,
                                   CompileOptions options) {
  const ModelFormat format = format_of_model(path, import);
  if (format == ModelFormat::kPytorch)
    return pytorch::with_program_defaults(import.open(path), path, std::move(options));
  if (format != ModelFormat::kTvm) return options;
  return tvm::with_graph_defaults(import.open(path)->text(), path, std::move(options));
}

Graph import_model(const std::filesystem::path& path, const ImportOptions& options, Aliases* aliases) {
  const ModelFormat format = format_of_model(path, options);
  if (format == ModelFormat::kTensorFlow) return tensorflow::import_tensorflow(path, options, aliases);
  if (format == ModelFormat::kTvm) return tvm::import_tvm(options.open(path)->text(), path, options);
  if (!options.signature.empty() || !options.tags.empty())
    fail_invalid("--signature and --tag choose from a SavedModel, but '{}' is none; leave them out",
                 path.string());
  if (format == ModelFormat::kPytorch)
    return pytorch::import_pytorch(options.open(path), path, options, aliases);
  return onnx::import_onnx(options.open(path), path, options);
}

}  // namespace castiron
