#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/gemm/gemm.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

// The loads that one of the two fetch functions makes.
struct Fetched {
  std::string fields, values;
  int bytes = 0;

  std::string add(const InstructionPrinter::PackedLoad& load, loop::Ref ref) {
    fields += fmt::format(" {} v{};", load.type, ref);
    values += load.expression + ", ";
    bytes += load.bytes;
    return fmt::format("v{}", ref);
  }
};

}  // namespace

std::string print_epilogue(KernelSource& source, const Gemm& gemm, const ThreadShare& share,
                           KernelConfig& config) {
  const LoopProgram& program = gemm.epilogue;
  const Dim& row = program.outer.end()[-2].variable;
  const int width = widest_vector(gemm.n, share.run);
  InstructionPrinter printer(source, program, program.outer.back(), width);
  if (gemm.matmul != nullptr) source.bind(program.outer[0].variable, "batch");
  source.bind(row, "row");
  source.bind(printer.unit(), fmt::format("plain_div(column, Index({}))", width), "column", width);

  // Room for a float32 scale and bias and a 16-bit residual, and a little more. Further loads are not fetched
  // ahead.
  const int most_fetched_bytes = 12 * std::max(width, 8);
  Fetched by_column;
  Fetched by_element;
  std::string body;
  for (loop::Ref ref = 0; ref < count_of(program.code); ++ref) {
    body += printer.declaration(ref);
    const auto load =
        by_column.bytes + by_element.bytes < most_fetched_bytes ? printer.packed_load(ref) : std::nullopt;
    if (!load) {
      body += printer.statement(ref);
      continue;
    }
    const loop::Load& spec = *program.code[ref].as<loop::Load>();
    const bool for_all_rows = gemm.region.operands[spec.operand].constant &&
                              (row.is_constant() || !spec.offset.depends_on(row.symbol()->id));
    body += printer.unpack(ref, for_all_rows ? "by_column." + by_column.add(*load, ref)
                                             : "by_element." + by_element.add(*load, ref));
  }

  // Elements come from further away than constants, so they have the first claim on registers.
  const int vectors = share.columns / width;
  const int element_registers = by_element.bytes / 4 * share.rows;
  const int column_registers = by_column.bytes / 4;
  const bool early_elements = vectors * element_registers <= share.spare_registers;
  const int left = share.spare_registers - (early_elements ? vectors * element_registers : 0);
  const bool early_columns = early_elements && vectors * column_registers <= left;
  const int late_registers = std::max((early_elements ? 0 : element_registers) + column_registers, 1);
  constexpr int kMostAhead = 4;
  config.type("Accumulator", gemm.types.accumulator)
      .flag("kEarlyColumns", early_columns)
      .flag("kEarlyElements", early_elements)
      .number("kVectorsAhead",
              early_columns ? 0 : std::clamp(left / late_registers - 1, 0, std::min(vectors, kMostAhead)))
      .flag("kWholeColumns", surely_multiple(gemm.n, share.tile_n))
      .flag("kAddedZeros", gemm.has_added_zeros());

  const std::string exact = !gemm.has_added_zeros() ? ""
                                                    : fmt::format(
                                                          "DEVICE float exact_accumulator(Index row, Index "
                                                          "column) const {{ return {}.sum(row, column); }}",
                                                          print_exact_conv(source, gemm));
  return fmt::format(R"(struct Epilogue : Parameters {{
static constexpr int kVector = {width};
struct Columns {{{column_fields} }};
struct Elements {{{element_fields} }};
DEVICE Columns fetch_columns(Index batch, Index column) const {{ return {{{column_loads}}}; }}
DEVICE Elements fetch_elements(Index batch, Index row, Index column) const {{ return {{{element_loads}}}; }}
DEVICE void finish(Index batch, Index row, Index column, const {accumulator}* accumulators,
                   const Columns& by_column, const Elements& by_element) const {{
{body}}}
{exact}
}};
)",
                     fmt::arg("width", width), fmt::arg("column_fields", by_column.fields),
                     fmt::arg("element_fields", by_element.fields),
                     fmt::arg("column_loads", by_column.values), fmt::arg("element_loads", by_element.values),
                     fmt::arg("accumulator", type_name(gemm.types.accumulator)), fmt::arg("body", body),
                     fmt::arg("exact", exact));
}

}  // namespace castiron::cuda
