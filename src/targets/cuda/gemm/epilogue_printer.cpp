#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/gemm/gemm.h"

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

EpilogueText print_epilogue(KernelSource& source, const Gemm& gemm, const ThreadShare& share) {
  const LoopProgram& program = gemm.epilogue;
  const Dim& row = program.outer.end()[-2].variable;
  const int width = widest_vector(gemm.columns, share.run);
  InstructionPrinter printer(source, program, program.outer.back(), width);
  if (gemm.matmul != nullptr) source.bind(program.outer[0].variable, "batch");
  source.bind(row, "row");
  source.bind(printer.unit(), fmt::format("plain_div(column, Index({}))", width), "column", width);

  const int most_fetched_bytes = 12 * std::max(width, 8);
  const std::string_view sum = type_name(gemm.sum_dtype());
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
  const int pieces = share.columns / width;
  const int element_registers = by_element.bytes / 4 * share.rows;
  const int column_registers = by_column.bytes / 4;
  const bool early_elements = pieces * element_registers <= share.spare_registers;
  const int left = share.spare_registers - (early_elements ? pieces * element_registers : 0);
  const bool early_columns = early_elements && pieces * column_registers <= left;
  const int late_registers = std::max((early_elements ? 0 : element_registers) + column_registers, 1);
  const std::string exact_sum =
      gemm.has_added_zeros()
          ? fmt::format(
                "DEVICE float exact_sum(Index row, Index column) const {{ return {}.sum(row, column); }}\n",
                print_exact_conv(source, gemm))
          : "";
  return {
      fmt::format(
          "struct Epilogue : Parameters {{\nstatic constexpr int kVector = {};\nstruct Columns {{{} "
          "}};\nstruct Elements {{{} }};\n"
          "DEVICE Columns fetch_columns(Index batch, Index column) const {{ return {{{}}}; }}\n"
          "DEVICE Elements fetch_elements(Index batch, Index row, Index column) const {{ return {{{}}}; }}\n"
          "DEVICE void finish(Index batch, Index row, Index column, const {}* sums, const Columns& "
          "by_column, const Elements& by_element) const {{\n{}}}\n{}}};\n",
          width, by_column.fields, by_element.fields, by_column.values, by_element.values, sum, body,
          exact_sum),
      fmt::format(
          "using Sum = {};\nstatic constexpr bool kEarlyColumns = {}, kEarlyElements = {}, kWholeColumns = "
          "{}, kAddedZeros = {};\nstatic constexpr int kPiecesAhead = {};\n",
          sum, early_columns, early_elements, surely_multiple(gemm.columns, share.tile_columns),
          gemm.has_added_zeros(),
          early_columns ? 0 : std::clamp(left / late_registers - 1, 0, std::min(pieces, 4)))};
}

}  // namespace castiron::cuda
