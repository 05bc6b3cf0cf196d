#include "base/error.h"

#include "base/options/spelling.h"

namespace castiron {

void throw_formatted(Error::Kind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(spelled({format.data(), format.size()}), args));
}

void fail_internal(std::string_view what, std::source_location where) {
  std::string_view file = where.file_name();
  file.remove_prefix(file.rfind('/') + 1);
  throw Error(Error::Kind::kInternal, fmt::format("{} ({}:{})", what, file, where.line()));
}

}  // namespace castiron
