#include "base/windows/unicode.h"

#include <windows.h>

namespace castiron {

std::string to_utf8(std::wstring_view text) {
  std::string result(3 * text.size(), '\0');  // A unit of UTF-16 takes at most three bytes.
  result.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), text.size(), result.data(), result.size(),
                                    nullptr, nullptr));
  return result;
}

std::wstring to_utf16(std::string_view text) {
  std::wstring result(text.size(), L'\0');
  result.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), text.size(), result.data(), result.size()));
  return result;
}

}  // namespace castiron
