#include "tools/files/sample_files.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "base/text.h"
#include "frontends/weight_files/npz.h"
#include "precision/feeds.h"
#include "precision/layers.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

// The files for one input, or for all if it has no name.
struct FileList {
  std::string input;
  fs::path root;
  std::vector<fs::path> files;
};

// Hidden files include the "._name" twins that macOS leaves in archives.
std::vector<fs::path> list_folder(const fs::path& folder, const SampleFiles& options) {
  std::vector<fs::path> files;
  std::vector<std::string> others;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink, error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (std::error_code ignored; !entry->is_directory(ignored)) {
      const std::string extension = lowercase(path.extension().string());
      const bool is_sample = is_image_name(path) || extension == ".npy" || extension == ".npz";
      if (is_sample) files.push_back(path);
      if (!is_sample) others.push_back(path.filename().string());
    }
  }
  if (error) fail_invalid("cannot read the folder '{}': {}", folder.string(), error.message());
  std::ranges::sort(files);
  std::ranges::sort(others);
  if (files.empty()) {
    fail_invalid("the folder '{}' {}; put JPEG, PNG, .npy or .npz files in it", folder.string(),
                 others.empty() ? "is empty" : "holds only " + some_names(others));
  }
  if (!others.empty() && options.on_note)
    options.on_note(
        fmt::format("in '{}', these are not pictures or arrays: {}", folder.string(), some_names(others)));
  return files;
}

std::vector<FileList> list_sources(const SampleFiles& options) {
  std::vector<FileList> lists;
  for (const std::string& source : options.sources) {
    std::error_code absent;
    const size_t split = fs::exists(source, absent) ? std::string::npos : source.rfind('=');
    const std::string input = split == std::string::npos ? "" : source.substr(0, split);
    const fs::path path = source.substr(split + 1);
    auto list = std::ranges::find(lists, input, &FileList::input);
    if (list == lists.end()) list = lists.insert(list, {input, path});
    for (fs::path& file : fs::is_directory(path, absent) ? list_folder(path, options) : std::vector{path})
      list->files.push_back(std::move(file));
  }
  for (const FileList& list : lists) {
    if (list.files.size() == lists[0].files.size()) continue;
    fail_invalid("'{}' has {} files, but '{}' has {}; give each input as many", lists[0].root.string(),
                 lists[0].files.size(), list.root.string(), list.files.size());
  }
  return lists;
}

const TensorInfo& input_for(const FileList& list, const fs::path& file,
                            const std::vector<TensorInfo>& inputs) {
  for (const TensorInfo& input : inputs) {
    if (list.input.empty() ? inputs.size() == 1 : input.answers_to(list.input)) return input;
  }
  const std::string names =
      join(inputs, ", ", [](const TensorInfo& input) { return "'" + input.name + "'"; });
  if (!list.input.empty())
    fail_invalid("'{}' is for input '{}', but the model's inputs are {}", file.string(), list.input, names);
  fail_invalid(
      "'{}' holds one tensor, but the model's inputs are {}; give --calibrate NAME=FILE for each, or a .npz "
      "file",
      file.string(), names);
}

// One file of each list, open for reading in pieces.
class OpenFiles {
 public:
  OpenFiles(std::span<const FileList> lists, size_t number, const std::vector<TensorInfo>& inputs,
            const ImageOptions& images) {
    for (const FileList& list : lists) {
      const fs::path& file = list.files[number];
      origin_ += fmt::format("{}'{}'", origin_.empty() ? "" : " with ", file.string());
      if (is_image_name(file)) {
        const TensorInfo& input = input_for(list, file, inputs);
        pictures_[input.name] = read_image(file, input, images);
      } else if (ZipFile::starts_like_one(MappedFile::open(file, "sample file")->text())) {
        open_archive(list, file, inputs);
      } else {
        arrays_.emplace(input_for(list, file, inputs).name, NpyReader(file));
      }
    }
    split(inputs);
  }

  size_t pieces_left() const { return rows_ == 0 ? size_t{!is_spent_} : ceil_div(rows_ - next_row_, step_); }

  SampleBatch next() {
    SampleBatch batch{std::move(pictures_), origin_};
    const int64_t count = std::min(step_, rows_ - next_row_);
    for (auto& [name, array] : arrays_)
      batch.inputs[name] = rows_ == 0 ? array.read_all() : array.next_rows(count);
    if (rows_ > 0) batch.origin += fmt::format(" (entries {} to {})", next_row_, next_row_ + count - 1);
    next_row_ += count;
    is_spent_ = true;
    return batch;
  }

 private:
  // Other arrays, such as labels, are left alone.
  void open_archive(const FileList& list, const fs::path& file, const std::vector<TensorInfo>& inputs) {
    const NpzFile archive(file);
    const std::vector<std::string>& names = archive.names();
    const bool is_for_one = !list.input.empty() || inputs.size() == 1;
    const size_t before = arrays_.size();
    for (const TensorInfo& input : is_for_one ? std::span(&input_for(list, file, inputs), 1) : inputs) {
      const auto own =
          std::ranges::find_if(names, [&](const std::string& name) { return input.answers_to(name); });
      if (own != names.end() || (is_for_one && names.size() == 1))
        arrays_.emplace(input.name, archive.open(own != names.end() ? *own : names[0]));
    }
    if (arrays_.size() > before) return;
    fail_invalid("'{}' has no array for input '{}', only {}; save each array under its input's name",
                 file.string(), list.input.empty() ? inputs.at(0).name : list.input, some_names(names));
  }

  // Large arrays are read in pieces, if they all list the same samples along their first axis.
  void split(const std::vector<TensorInfo>& inputs) {
    constexpr double kPieceBytes = 4 << 20;
    double bytes = 0;
    int64_t rows = 0;
    for (const auto& [name, array] : arrays_) {
      const size_t rank = std::ranges::find(inputs, name, &TensorInfo::name)->axes.size();
      const std::vector<int64_t>& shape = array.shape();
      const bool lists_samples =
          shape.size() == rank + 1 || (shape.size() == rank && rank > 0 && is_batched(inputs));
      if (!lists_samples || (rows != 0 && shape[0] != rows)) return;
      rows = shape[0];
      bytes += static_cast<double>(element_count(shape) * size_of(array.dtype()));
    }
    if (bytes <= kPieceBytes || !pictures_.empty()) return;
    rows_ = rows;
    step_ = std::max<int64_t>(static_cast<int64_t>(static_cast<double>(rows) * kPieceBytes / bytes), 1);
  }

  std::string origin_;
  Tensors pictures_;
  std::map<std::string, NpyReader> arrays_;
  int64_t rows_ = 0;  // Zero if the arrays are read whole.
  int64_t step_ = 1;
  int64_t next_row_ = 0;
  bool is_spent_ = false;
};

class FileIterator {
 public:
  explicit FileIterator(SampleFiles options) : options_(std::move(options)) {}

  std::optional<SampleBatch> next(size_t index, const std::vector<TensorInfo>& inputs) {
    if (lists_.empty()) start(inputs);
    if (index == 0) opened_ = 0;
    const size_t count = lists_[0].files.size();
    if (index == 0 || open_->pieces_left() == 0) {
      if (opened_ == count) return std::nullopt;
      open_.emplace(lists_, opened_++, inputs, options_.images);
      pieces_per_file_ = open_->pieces_left();
    }
    const size_t total = index + open_->pieces_left() + (count - opened_) * pieces_per_file_;
    SampleBatch batch = open_->next();
    batch.total = total;
    return batch;
  }

 private:
  void start(const std::vector<TensorInfo>& inputs) {
    lists_ = list_sources(options_);
    const ImageOptions plain;
    if (!options_.on_note || options_.images.mean != plain.mean || options_.images.scale != plain.scale)
      return;
    for (const FileList& list : lists_) {
      if (!is_image_name(list.files[0]) || !is_float(input_for(list, list.files[0], inputs).dtype)) continue;
      options_.on_note(
          "pixels are fed as 0 to 255; if the model takes another range, give --image-mean and "
          "--image-scale");
    }
  }

  SampleFiles options_;
  std::vector<FileList> lists_;
  std::optional<OpenFiles> open_;
  size_t opened_ = 0;
  size_t pieces_per_file_ = 1;
};

}  // namespace

std::vector<fs::path> list_sample_files(const SampleFiles& files) {
  std::vector<fs::path> paths;
  for (const FileList& list : list_sources({.sources = files.sources}))
    paths.insert(paths.end(), list.files.begin(), list.files.end());
  return paths;
}

SampleIterator iterate_samples(SampleFiles files) {
  return [iterator = std::make_shared<FileIterator>(std::move(files))](
             size_t index, const std::vector<TensorInfo>& inputs) { return iterator->next(index, inputs); };
}

}  // namespace castiron
