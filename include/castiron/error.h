#pragma once

#include <stdexcept>
#include <string>

// The Windows DLL exports only the C API, since compilers there share no C++ ABI.
#ifdef _WIN32
#define CASTIRON_API
#else
#define CASTIRON_API __attribute__((visibility("default")))
#endif

namespace castiron {

/// The one exception type that Castiron throws. The message uses the model's own names.
class CASTIRON_API Error : public std::runtime_error {
 public:
  enum class Kind {
    kInvalid,      ///< The model, data or request is wrong, or the machine cannot serve it.
    kUnsupported,  ///< The request is valid, but Castiron cannot do it.
    kInternal,     ///< A bug in Castiron.
    kCancelled,    ///< The caller asked for the build to end.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace castiron
