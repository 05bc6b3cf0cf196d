#include <map>

#include "cli/options.h"

namespace castiron::cli {

void add_precision_options(CLI::App& app, CompileOptions& options) {
  static const std::map<std::string, Precision> kNames = {{"fp32", Precision::kFp32},
                                                          {"tf32", Precision::kTf32},
                                                          {"fp16", Precision::kFp16},
                                                          {"bf16", Precision::kBf16},
                                                          {"int8", Precision::kInt8}};
  app.add_option_function<std::string>(
         "--precision", [&options](const std::string& name) { options.precision = kNames.at(name); },
         "fp32 (default), fp16 or bf16; inputs and outputs keep their types")
      ->type_name("NAME")
      ->transform(CLI::IsMember(kNames, CLI::ignore_case).description(""));
}

}  // namespace castiron::cli
