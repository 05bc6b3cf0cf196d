// Castiron's text is UTF-8, and Windows' is UTF-16. For paths, see path_of().
#pragma once

#include <string>
#include <string_view>

namespace castiron {

/// In both, what is malformed becomes U+FFFD.
std::string to_utf8(std::wstring_view text);
std::wstring to_utf16(std::string_view text);

}  // namespace castiron
