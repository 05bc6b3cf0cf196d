#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/attention/attention.h"
#include "targets/cuda/codegen/instruction_printer.h"

namespace castiron::cuda {

std::string print_bias(KernelSource& source, const AttentionRegion& work, int keys) {
  if (!work.bias)
    return "struct Bias : Parameters {\nstatic constexpr int kWidth = 2;\nstruct Fetched {};\n};\n";
  const LoopProgram& program = *work.bias;
  const loop::Axis& key = program.outer[3];
  const int width = widest_vector(key.extent, std::min(keys, 2));
  InstructionPrinter printer(source, program, key, width);
  source.bind(program.outer[0].variable, "batch");
  source.bind(program.outer[1].variable, "head");
  source.bind(program.outer[2].variable, "query");
  source.bind(printer.unit(), fmt::format("plain_div(key, Index({}))", width), "key", width);

  // A term that repeats from one tile of keys to the next, such as that of a column in an image, stays in a
  // register.
  const auto repeats = [&](const loop::Load& load) {
    return key.extent.range().min > keys && load.offset.depends_on(key.variable.symbol()->id) &&
           load.offset.substitute(key.variable, key.variable + keys) == load.offset;
  };
  std::string field;
  std::string fetch;
  std::string body;
  for (loop::Ref ref = 0; ref < count_of(program.code); ++ref) {
    body += printer.declaration(ref);
    const auto* load = program.code[ref].as<loop::Load>();
    const auto packed =
        load != nullptr && field.empty() && repeats(*load) ? printer.packed_load(ref) : std::nullopt;
    if (packed && packed->bytes <= 4) {
      field = packed->type + " repeated;";
      fetch = packed->expression;
      body += printer.unpack(ref, "fetched.repeated");
    } else {
      body += printer.statement(ref);
    }
  }
  return fmt::format(R"(struct Bias : Parameters {{
static constexpr int kWidth = {width};
struct Fetched {{ {field} }};
DEVICE Fetched fetch(Index batch, Index head, Index query, Index key) const {{ return {{{fetch}}}; }}
DEVICE void evaluate(Index batch, Index head, Index query, Index key, const Fetched& fetched, float* bias) const {{
{body}UNROLL for (int lane = 0; lane < kWidth; ++lane) bias[lane] = {result};
}}
}};
)",
                     fmt::arg("width", width), fmt::arg("field", field), fmt::arg("fetch", fetch),
                     fmt::arg("body", body),
                     fmt::arg("result", printer.value(count_of(program.code) - 1, "lane")));
}

}  // namespace castiron::cuda
