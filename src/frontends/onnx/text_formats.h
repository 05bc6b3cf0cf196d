#pragma once

#include <filesystem>
#include <string_view>

namespace castiron::onnx {

/// Refuses, by its name, a model that onnx.save wrote as text: in ONNX's own syntax, as a text proto, or as
/// JSON.
void reject_text_format(std::string_view content, const std::filesystem::path& path);

}  // namespace castiron::onnx
