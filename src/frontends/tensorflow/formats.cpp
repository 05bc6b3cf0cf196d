#include "frontends/tensorflow/formats.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <climits>

#include "base/error.h"
#include "base/files.h"
#include "base/limits.h"
#include "base/numeric.h"
#include "base/text.h"
#include "frontends/tensorflow/import_tensorflow.h"

namespace castiron::tensorflow {
namespace {

namespace io = google::protobuf::io;

enum class Format : uint8_t { kOther, kGraph, kGraphText, kSavedModel, kSavedModelText };

// The name of the first field, if the content starts like a message in the text format.
std::string_view first_field(std::string_view text) {
  const auto skip_to = [&](size_t place) { text.remove_prefix(std::min(place, text.size())); };
  for (skip_to(text.find_first_not_of(" \t\r\n")); text.starts_with('#');
       skip_to(text.find_first_not_of(" \t\r\n")))
    skip_to(text.find('\n'));
  constexpr size_t kLongest = 32;
  return text.substr(0, text.substr(0, kLongest).find_first_of(" \t\r\n:{<"));
}

Format format_of(std::string_view content) {
  const std::string_view field = first_field(content);
  if (field == "node" || field == "library" || field == "versions") return Format::kGraphText;
  if (field == "saved_model_schema_version" || field == "meta_graphs") return Format::kSavedModelText;
  constexpr uint32_t kFirst = 0x0a;
  constexpr uint32_t kSecond = 0x12;
  const bool versioned = content.starts_with("\x08\x01");
  if (versioned) content.remove_prefix(2);
  io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(content.data()),
                              count_of(content.substr(0, 1U << 16U)));
  int length = 0;
  const auto opens = [&](uint32_t tag) {
    return stream.ReadTag() == tag && stream.ReadVarintSizeAsInt(&length);
  };
  // A SavedModel opens its graph and that graph's information; a GraphDef, a node with a name and an
  // operator.
  if (versioned) return opens(kSecond) && opens(kFirst) ? Format::kSavedModel : Format::kOther;
  const bool opens_node = opens(kFirst);
  return opens_node && opens(kFirst) && stream.Skip(length) && opens(kSecond) ? Format::kGraph
                                                                              : Format::kOther;
}

class FirstError : public io::ErrorCollector {
 public:
  void AddError(int line, io::ColumnNumber /*column*/, const std::string& message) override {
    if (text_.empty()) text_ = fmt::format("line {}: {}", line + 1, message);
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

template <class Message>
Message parse(std::string_view content, bool is_text, const std::filesystem::path& path) {
  if (content.size() > INT_MAX)
    fail_invalid("the model '{}' is over 2 GB, which the format cannot hold; export a SavedModel",
                 path.string());
  Message message;
  if (!is_text) {
    if (message.ParseFromArray(content.data(), count_of(content))) return message;
    fail_invalid("the model '{}' ({}) is truncated or damaged; download or export it again", path.string(),
                 bytes_text(std::ssize(content)));
  }
  google::protobuf::TextFormat::Parser parser;
  FirstError error;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(limits::kNesting);
  io::ArrayInputStream stream(content.data(), count_of(content));
  if (parser.Parse(&stream, &message)) return message;
  fail_invalid("the model '{}' is not valid text: {}", path.string(), error.text());
}

}  // namespace

bool starts_like_model(std::string_view content) { return format_of(content) != Format::kOther; }

std::filesystem::path model_file(const std::filesystem::path& path) {
  std::error_code unreadable;
  if (!std::filesystem::is_directory(path, unreadable)) return path;
  for (const std::string_view name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (std::filesystem::exists(path / name, unreadable)) return path / name;
  }
  fail_invalid(
      "'{}' is a folder with no saved_model.pb in it; name a model file, or the folder of a SavedModel",
      path.string());
}

std::variant<pb::Graph, pb::SavedModel> read_model_file(const MappedFile& file,
                                                        const std::filesystem::path& path) {
  reject_placeholder_file(file, path, "model");
  const Format format = format_of(file.text());
  if (format == Format::kGraph || format == Format::kGraphText)
    return parse<pb::Graph>(file.text(), format == Format::kGraphText, path);
  return parse<pb::SavedModel>(file.text(), format == Format::kSavedModelText, path);
}

}  // namespace castiron::tensorflow
