// A client that the system's compiler builds against a release. Exceptions must cross the library's boundary
// in both directions, and none may count as uncaught afterwards.
#include <castiron/compiler.h>

#include <exception>
#include <iostream>

namespace {

struct Stop {};

bool catches_the_librarys_error() {
  try {
    castiron::Plan::load("absent.plan");
  } catch (const castiron::Error& error) {
    return error.kind() == castiron::Error::Kind::kInvalid &&
           std::string(error.what()).find("absent.plan") != std::string::npos;
  }
  return false;
}

bool catches_its_own_through_the_library(const std::filesystem::path& model) {
  castiron::CompileOptions options;
  castiron::set_option(options, "device", "cpu");
  options.on_progress = [](const auto&...) { throw Stop(); };
  try {
    castiron::compile(model, options);
  } catch (const Stop&) {
    return true;
  }
  return false;
}

}  // namespace

int main(int /*count*/, char** words) {
  const std::filesystem::path examples = words[1];
  if (catches_the_librarys_error() && catches_its_own_through_the_library(examples / "digits.onnx") &&
      std::uncaught_exceptions() == 0)
    return 0;
  std::cerr << "an exception did not cross the library's boundary intact\n";
  return 1;
}
