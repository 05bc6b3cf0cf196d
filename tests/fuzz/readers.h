#pragma once

#include <string>
#include <string_view>

#include "fuzz/mutation.h"

namespace castiron::fuzz {

/// One of Castiron's readers. An input is the content of each of its files, with kSeparator between them.
struct Reader;
constexpr std::string_view kSeparator = "\n--next file--\n";

/// "onnx", "tensorflow", "tvm", "plan", "arrays" or "caches".
const Reader& reader_named(std::string_view name);

void mutate(const Reader& reader, std::string& input, Random& random);

/// Whether the reader accepts the input. Anything but a refusal that blames the input is thrown.
bool read(const Reader& reader, std::string_view input);

}  // namespace castiron::fuzz
