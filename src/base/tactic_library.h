#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/system.h"

namespace castiron {

/// An optional library of kernels, called without its headers. Its functions give 0 for success, and its
/// objects are pointers.
class TacticLibrary {
 public:
  using Object = std::unique_ptr<void, int (*)(void*)>;

  explicit TacticLibrary(const char* file) {
    if (kIsWindows) {
      fail_unsupported(
          "the plan calls {}, and the Windows runtime calls no such library; build the plan without "
          "--tactics",
          file);
    }
    library_ = SharedLibrary::open(file, problem_);
  }

  bool is_open(std::string& why_not) const {
    if (!library_) why_not = problem_;
    return library_.has_value();
  }

  /// Null if neither it nor the libraries that it uses have the function.
  template <class Signature>
  Signature* find(const std::string& name) const {
    return reinterpret_cast<Signature*>(library_.value().find(name.c_str()));
  }

  template <class Signature>
  Signature* get(const std::string& name) const {
    Signature* function = find<Signature>(name);
    if (function == nullptr) fail_unsupported("the library lacks {}; build the plan without --tactics", name);
    return function;
  }

  template <class... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    if (const int status = get<int(Arguments...)>(name)(arguments...); status != 0)
      fail_unsupported("{} failed with status {}; build the plan without --tactics", name, status);
  }

  template <class... Arguments>
  Object create(const std::string& creator, const std::string& destroyer, Arguments... arguments) const {
    void* object = nullptr;
    call(creator, &object, arguments...);
    return {object, get<int(void*)>(destroyer)};
  }

 private:
  std::string problem_;
  std::optional<SharedLibrary> library_;
};

}  // namespace castiron
