#include "frontends/model_file.h"
#include "frontends/tvm/import_tvm.h"

namespace castiron::test {
namespace {

using TvmDefaults = ModelFile;

constexpr const char* kGraph = R"({"heads": [[1, 0, 0]], "nodes": [
  {"op": "input", "name": "x", "attrs": {"shape": [[[2]]], "dtype": [["float32"]]}},
  {"op": "kernel", "name": "tensorrt.exp", "inputs": [[0, 0, 0]], "attrs": {
    "shape": [[[2]]], "dtype": [["float32"]], "use_fp16": [["1"]], "max_workspace_size": [["8589934592"]]}}]})";

TEST_F(TvmDefaults, FillWhatIsUnset) {
  const CompileOptions options = with_model_defaults(write("graph.json", kGraph), {}, {});
  EXPECT_EQ(options.precision, Precision::kFp16);
  EXPECT_EQ(options.workspace, int64_t{8} << 30);
}

TEST_F(TvmDefaults, YieldToExplicitOptions) {
  const CompileOptions options =
      with_model_defaults(write("graph.json", kGraph), {}, {.precision = Precision::kFp32, .workspace = 0});
  EXPECT_EQ(options.precision, Precision::kFp32);
  EXPECT_EQ(options.workspace, 0);
}

}  // namespace
}  // namespace castiron::test
