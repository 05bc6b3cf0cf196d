#include "frontends/onnx/text_formats.h"

#include <array>
#include <regex>

#include "base/error.h"

namespace castiron::onnx {
namespace {

struct TextFormat {
  const char* start;  ///< A pattern for the text up to the IR version, which is the first field.
  std::string_view description;
  std::string_view name;  ///< As onnx.load takes it.
};

constexpr std::array kTextFormats = {
    TextFormat{R"(<\s*(ir_version|opset_import)\s*:)", "ONNX's textual syntax", "onnxtxt"},
    TextFormat{R"(ir_version\s*:)", "protobuf's text format", "textproto"},
    TextFormat{R"re(\{\s*"(ir_version|irVersion)"\s*:)re", "JSON", "json"},
};

}  // namespace

void reject_text_format(std::string_view content, const std::filesystem::path& path) {
  constexpr size_t kLongestStart = 512;
  const std::string_view start = content.substr(0, kLongestStart);
  const std::string mark_and_comments = "(\xef\xbb\xbf)?(\\s|#[^\\n]*\\n)*";
  for (const TextFormat& format : kTextFormats) {
    if (!std::regex_search(start.begin(), start.end(), std::regex(mark_and_comments + format.start),
                           std::regex_constants::match_continuous))
      continue;
    fail_unsupported(
        "'{}' is an ONNX model in {}, and only the binary format is read; convert it in Python with "
        "onnx.save(onnx.load(FILE, format=\"{}\"), \"model.onnx\")",
        path.string(), format.description, format.name);
  }
}

}  // namespace castiron::onnx
