#include "cli/exec/exec.h"

#include <array>

#include "base/numeric.h"
#include "cli/console.h"

namespace castiron::cli {

ExitStatus exec(const std::vector<std::string>& words) {
  if (words.empty() || contains(words, "--help") || contains(words, "-h")) {
    print_result(
        "Takes the command line of trtexec 8, 10 or 11, or of TF-TRT's example script:\n\n"
        "  castiron exec --onnx=FILE|--loadEngine=PLAN [--fp16|--bf16|--int8] [--shapes=NAME:1x3] "
        "[--saveEngine=PLAN] ...\n"
        "  castiron exec --frozen_graph=FILE|--savedmodel_dir=FOLDER --native --fp32 --fp16 --int8 "
        "--output_dir=FOLDER ...\n\n"
        "A flag that cannot be honoured is named in a warning, or in an error if the result would be wrong.\n"
        "docs/exec.md has the details.\n");
    return words.empty() ? kWrongUsage : kDone;
  }
  const bool is_tf_trt = std::ranges::any_of(words, [](const std::string& word) {
    return contains(std::array{"--frozen_graph", "-fg", "--savedmodel_dir", "-sd"},
                    word.substr(0, word.find('=')));
  });
  return is_tf_trt ? run_tf_trt(words) : run_trtexec(words);
}

}  // namespace castiron::cli
