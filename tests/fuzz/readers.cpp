#include "fuzz/readers.h"

#include <castiron_onnx.pb.h>
#include <castiron_tensorflow.pb.h>
#include <google/protobuf/text_format.h>
#include <minizip/zip.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "base/disk_cache.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "compiler/tuning/timings.h"
#include "frontends/import.h"
#include "frontends/weight_files/safetensors.h"
#include "ir/infer.h"
#include "plan/summary.h"
#include "precision/cache.h"
#include "tools/files/tensor_files.h"

namespace castiron::fuzz {

namespace fs = std::filesystem;

struct Reader {
  std::string_view name;
  std::vector<fs::path> files;
  /// Changes the first file, or gives false.
  bool (*mutate)(std::string& content, Random& random);
  void (*read)(const fs::path& first_file);
};

namespace {

class Folder {
 public:
  Folder() {
    fs::create_directories(path_);
    setenv("CASTIRON_CACHE", path_.c_str(), 1);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_ = fs::temp_directory_path() / fmt::format("castiron-fuzz-{}", getpid());
};

std::vector<std::string> files_of(std::string_view input) {
  std::vector<std::string> files;
  for (size_t end = 0; (end = input.find(kSeparator)) != std::string_view::npos;
       input.remove_prefix(end + kSeparator.size()))
    files.emplace_back(input.substr(0, end));
  files.emplace_back(input);
  return files;
}

template <class Message>
bool mutate_as(std::string& content, Random& random) {
  const google::protobuf::LogSilencer silence;
  Message message;
  google::protobuf::TextFormat::Parser text;
  text.AllowUnknownField(true);
  const bool is_text = text.ParseFromString(content, &message);
  if (!is_text && !message.ParseFromString(content)) return false;
  mutate_message(message, random);
  if (is_text && pick(random, 4) != 0) return google::protobuf::TextFormat::PrintToString(message, &content);
  return message.SerializeToString(&content);
}

bool mutate_tensorflow(std::string& content, Random& random) {
  const bool is_saved = content.starts_with("\x08") || content.find("meta_graphs") != std::string::npos;
  return (is_saved ? mutate_as<tensorflow::pb::SavedModel> : mutate_as<tensorflow::pb::Graph>)(content,
                                                                                               random);
}

// Changes a section in place, most often the metadata, and renews the checksums. See docs/plan-format.md.
bool mutate_plan(std::string& content, Random& random) {
  constexpr size_t kTable = 32;
  constexpr size_t kEntry = 24;
  const auto word = [&](size_t at) {
    uint64_t value = 0;
    std::memcpy(&value, content.data() + at, sizeof(value));
    return value;
  };
  const auto seal = [&](size_t at, size_t offset, size_t size) {
    const uint64_t checksum = hash_bytes(std::as_bytes(std::span(content).subspan(offset, size)));
    std::memcpy(content.data() + at, &checksum, sizeof(checksum));
  };
  const size_t count = content.size() < kTable ? 0 : word(8) >> 32U;
  if (count == 0 || kTable + count * kEntry > content.size()) return false;
  const size_t entry = kTable + (pick(random, 16) == 0 ? pick(random, count) : count - 1) * kEntry;
  const size_t offset = word(entry);
  const size_t size = word(entry + 8);
  if (offset > content.size() || size > content.size() - offset) return false;
  std::string section = content.substr(offset, size);
  mutate_bytes(section, random);
  if (section.size() == size) content.replace(offset, size, section);
  seal(entry + 16, offset, size);
  seal(24, kTable, count * kEntry);
  return true;
}

void read_model(const fs::path& path) { verify(import_model(path, {}), "import"); }

// Checksums would stop every change to an archive, so its entries are changed, and then packed.
void read_packed_program(const fs::path& program) {
  const fs::path folder = program.parent_path().parent_path();
  const fs::path packed = folder / "packed.pt2";
  void* const archive = zipOpen64(packed.c_str(), APPEND_STATUS_CREATE);
  for (const fs::path& name : reader_named("pytorch").files) {
    std::ifstream file(folder / name, std::ios::binary);
    const std::string content(std::istreambuf_iterator<char>(file), {});
    zipOpenNewFileInZip(archive, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0, 0);
    zipWriteInFileInZip(archive, content.data(), content.size());
  }
  zipClose(archive, nullptr);
  read_model(packed);
}

// A plan holds code, so running a forged one proves nothing.
void read_plan(const fs::path& path) {
  const Plan plan = Plan::load(path);
  summarize(plan);
  const Engine engine(plan, {.device = "cpu", .threads = 1});
}

void read_arrays(const fs::path& path) {
  if (!starts_like_safetensors(MappedFile::open(path, "array file")->text()))
    return static_cast<void>(read_tensors(path));
  for (const auto& [name, values] : read_safetensors(path)) values.owned();
}

void read_caches(const fs::path& path) {
  const DiskCache cache(".");
  cache.get(path.filename());
  std::ifstream file(path);
  const std::string content(std::istreambuf_iterator<char>(file), {});
  cache.put("entry", content);
  ensure(cache.get("entry") == content, "a cache entry changed");
  print_timings(parse_timings(content));
  read_calibration_cache(path);
}

}  // namespace

const Reader& reader_named(std::string_view name) {
  static const std::vector<Reader> kReaders = {
      {"onnx", {"model.onnx", "weights.bin"}, mutate_as<onnx::pb::Model>, read_model},
      {"tensorflow",
       {"saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"},
       mutate_tensorflow,
       read_model},
      {"tvm", {"graph.json", "graph.params"}, mutate_json, read_model},
      {"pytorch",
       {"models/model.json", "data/weights/model_weights_config.json", "data/weights/weight_0",
        "data/weights/weight_1", "archive_format"},
       mutate_json,
       read_packed_program},
      {"pt2", {"model.pt2"}, nullptr, read_model},
      {"plan", {"model.plan"}, mutate_plan, read_plan},
      {"arrays", {"array"}, nullptr, read_arrays},
      {"caches", {"cache"}, nullptr, read_caches},
  };
  const auto found = std::ranges::find(kReaders, name, &Reader::name);
  if (found == kReaders.end()) fail_invalid("there is no reader '{}'", name);
  return *found;
}

void mutate(const Reader& reader, std::string& input, Random& random) {
  std::vector<std::string> files = files_of(input);
  do {
    if (reader.mutate == nullptr || pick(random, 10) == 0 || !reader.mutate(files[0], random))
      mutate_bytes(files[pick(random, files.size())], random);
  } while (pick(random, 3) == 0);
  input = join(files, kSeparator);
}

bool read(const Reader& reader, std::string_view input) {
  static const Folder kFolder;
  const google::protobuf::LogSilencer silence;
  std::vector<std::string> files = files_of(input);
  files.resize(reader.files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    const fs::path path = kFolder.path() / reader.files[i];
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << files[i];
  }
  try {
    reader.read(kFolder.path() / reader.files[0]);
    return true;
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kInternal) throw;
    return false;
  }
}

}  // namespace castiron::fuzz
