#include "targets/cuda/gemm/epilogue_printer.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "fusion/overflow.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/gemm/gemm.h"
#include "targets/cuda/gemm/weights.h"

namespace castiron::cuda {
namespace {

// The loads that one of the two fetch functions makes.
struct Fetched {
  std::string fields, values, finite_tests;
  int bytes = 0;

  std::string add(const InstructionPrinter::PackedLoad& load, loop::Ref ref) {
    fields += fmt::format(" {} v{};", load.type, ref);
    values += load.expression + ", ";
    finite_tests += fmt::format(" && all_finite(v{})", ref);
    bytes += load.bytes;
    return fmt::format("v{}", ref);
  }
};

// Elements come from further away than constants, so they have the first claim on registers.
void schedule_loads(const EpilogueSteps& steps, const ThreadShare& share, int vectors,
                    KernelConfig& members) {
  constexpr int kMostAhead = 4;
  constexpr int kQuads = 8;
  const int element_registers = share.stages_residual ? 0 : steps.element_bytes / 4 * share.rows;
  const int all_element_registers = element_registers * (steps.elements_repeat ? 1 : vectors);
  const int column_registers = steps.column_bytes / 4;
  // The main loop's own registers are free by then, and hold one vector of constants.
  constexpr int kFreed = 8;
  const bool early_elements =
      all_element_registers + std::max(column_registers - kFreed, 0) <= share.spare_registers;
  const int left = share.spare_registers - (early_elements ? all_element_registers : 0);
  const bool early_columns = early_elements && vectors * column_registers <= left;
  const int late_elements = early_elements ? 0 : element_registers;
  const auto vectors_ahead = [&](int registers, int for_each) {
    return std::clamp(registers / std::max(for_each, 1) - 1, 0, std::min(vectors, kMostAhead));
  };
  const int ahead = vectors_ahead(left, late_elements + column_registers);
  const bool shares_columns = !early_columns && share.is_in_quads && vectors > 2 && vectors <= kQuads &&
                              column_registers > 0 && (ahead == 0 || column_registers > kFreed) &&
                              left >= column_registers;
  members.flag("kEarlyColumns", early_columns)
      .flag("kSharesColumns", shares_columns)
      .flag("kEarlyElements", early_elements)
      .flag("kElementsRepeat", steps.elements_repeat)
      .number("kVectorsAhead", early_columns    ? 0
                               : shares_columns ? vectors_ahead(left - column_registers, late_elements)
                                                : ahead);
}

// The members for the sums of rows that the epilogue takes, and for those that it reads.
void describe_rows(KernelSource& source, const MatMulRegion* work, KernelConfig& members) {
  const std::optional<RowSums> taken = work != nullptr ? work->result_sums : std::nullopt;
  const std::optional<RowNorm> norm = work != nullptr ? work->norm : std::nullopt;
  members.number("kSummedColumns", taken ? taken->part_columns : 0)
      .number("kNormParts", norm ? norm->sums.parts() : 0);
  if (taken) {
    members.function(fmt::format("DEVICE float* result_sums(Index row) const {{ return {} + row * {}; }}\n",
                                 source.operand(taken->operand), 2 * taken->parts()));
  }
  if (norm) {
    describe_norm(*norm, members);
    members.function(
        fmt::format("DEVICE const float* norm_sums(Index row) const {{ return {} + row * {}; }}\n",
                    source.operand(norm->sums.operand), 2 * norm->sums.parts()));
  }
}

}  // namespace

void describe_norm(const RowNorm& norm, KernelConfig& members) {
  members.number("kNormColumns", norm.sums.columns)
      .flag("kIsCentred", norm.is_centred)
      .function(fmt::format("static DEVICE float epsilon() {{ return {}; }}\n",
                            literal_text(scalar_tensor(norm.epsilon, DType::kF32))));
}

EpilogueSteps print_epilogue_steps(KernelSource& source, const LoopProgram& program,
                                   const EpilogueOptions& options) {
  const Dim& row = program.outer.end()[-2].variable;
  const Dim& column = program.outer.back().variable;
  InstructionPrinter printer(source, program, program.outer.back(), options.width);
  if (program.outer.size() > 2) source.bind(program.outer[0].variable, "batch");
  source.bind(row, "row");
  source.bind(printer.unit(), fmt::format("plain_div(column, Index({}))", options.width), "column",
              options.width);

  // Room for a few float32 vectors and a residual. Further loads are not fetched ahead.
  const int most_fetched_bytes = 16 * std::max(options.width, 8);
  Fetched by_column;
  Fetched by_element;
  bool elements_repeat = options.vector_step != 0 && !column.is_constant();
  std::map<loop::Ref, std::string> packs;
  bool fetches_all = true;
  for (loop::Ref ref = 0; ref < count_of(program.code); ++ref) {
    const auto* spec = program.code[ref].as<loop::Load>();
    if (spec == nullptr) continue;
    const bool for_all_rows = source.region().operands[spec->operand].constant &&
                              (row.is_constant() || !spec->offset.depends_on(row.symbol()->id));
    const bool has_room = by_column.bytes + by_element.bytes < most_fetched_bytes &&
                          (for_all_rows || by_element.bytes < options.most_element_bytes);
    const auto load = has_room ? printer.packed_load(ref) : std::nullopt;
    if (!load) {
      fetches_all = false;
    } else if (for_all_rows) {
      packs[ref] = "by_column." + by_column.add(*load, ref);
    } else {
      packs[ref] = "by_element." + by_element.add(*load, ref);
      elements_repeat =
          elements_repeat && spec->offset.substitute(column, column + options.vector_step) == spec->offset;
    }
  }
  if (options.can_defer_check && fetches_all && keeps_values_finite(program)) printer.allow_deferred_check();
  if (options.is_staged) printer.store_last_to("staged");
  std::string body;
  for (loop::Ref ref = 0; ref < count_of(program.code); ++ref) {
    body += printer.declaration(ref);
    body += packs.contains(ref) ? printer.unpack(ref, packs[ref]) : printer.statement(ref);
  }
  if (options.gives_results) {
    const auto* store = program.code.back().as<loop::Store>();
    if (store == nullptr) body += printer.overflow_check(count_of(program.code) - 1);
    const loop::Ref result = store != nullptr ? store->value : count_of(program.code) - 1;
    body += fmt::format("UNROLL for (int lane = 0; lane < {}; ++lane) accumulators[lane] = {};\n",
                        options.width, printer.value_to_pack(result));
    if (options.packed_results)
      body += fmt::format("pack_in_place<{}, {}>(accumulators);\n", type_name(*options.packed_results),
                          options.width);
  }
  const std::string text = fmt::format(
      R"(static constexpr int kVector = {width};
using Accumulator = {accumulator};
struct Columns {{{column_fields} DEVICE bool is_finite() const {{ return true{column_tests}; }} }};
struct Elements {{{element_fields} DEVICE bool is_finite() const {{ return true{element_tests}; }} }};
DEVICE Columns fetch_columns(Index batch, Index column) const {{ return {{{column_loads}}}; }}
DEVICE Elements fetch_elements(Index batch, Index row, Index column) const {{ return {{{element_loads}}}; }}
DEVICE void report_overflow() const {{ {report} }}
DEVICE void finish(Index batch, Index row, Index column, Accumulator* accumulators,
                   const Columns& by_column, const Elements& by_element, LargestHalf* largest = nullptr, void* staged = nullptr) const {{
{body}}}
)",
      fmt::arg("width", options.width), fmt::arg("column_fields", by_column.fields),
      fmt::arg("element_fields", by_element.fields), fmt::arg("column_loads", by_column.values),
      fmt::arg("element_loads", by_element.values), fmt::arg("accumulator", type_name(options.accumulator)),
      fmt::arg("column_tests", by_column.finite_tests), fmt::arg("element_tests", by_element.finite_tests),
      fmt::arg("report", printer.deferred_report()), fmt::arg("body", body));
  return {text, by_column.bytes, by_element.bytes, elements_repeat, !printer.deferred_report().empty()};
}

std::string print_epilogue(KernelSource& source, const Gemm& gemm, ThreadShare share, std::string_view name) {
  constexpr int kFewestElementBytes = 64;
  const int pairing = gemm.pairing();
  const int width = widest_vector(gemm.epilogue.outer.back().extent, share.run / pairing);
  const bool takes_sums = gemm.matmul != nullptr && gemm.matmul->result_sums;
  // Sums take two registers for each row, and so does each part of a norm's that a lane loads. A pair has
  // twice the values in flight.
  const bool has_norm = gemm.matmul != nullptr && gemm.matmul->norm;
  const int norm_registers =
      has_norm ? 2 * share.rows * static_cast<int>(ceil_div(gemm.matmul->norm->sums.parts(), 4)) : 0;
  const bool early_norm = has_norm && norm_registers <= share.spare_registers;
  share.spare_registers -= (early_norm ? norm_registers : 0) + (has_norm ? width : 0) +
                           (takes_sums ? 2 * share.rows + width : 0) +
                           (gemm.takes_moments() ? 3 * width : 0) + (pairing - 1) * 2 * width;
  const EpilogueSteps steps = print_epilogue_steps(
      source, gemm.epilogue,
      {.width = width,
       .accumulator = gemm.types.accumulator,
       .gives_results = takes_sums || gemm.takes_moments() || gemm.is_continued(),
       .packed_results = gemm.is_continued() && gemm.element_bytes() == 1
                             ? std::optional(gemm.region.chained_dtype)
                             : std::nullopt,
       .most_element_bytes = std::max(4 * share.spare_registers / share.rows, kFewestElementBytes / pairing),
       .vector_step = share.is_in_quads && width * pairing == share.run ? 4 * width : 0,
       .can_defer_check =
           share.is_sparse || gemm.is_depthwise() || (share.is_in_quads && gemm.packs_weights()),
       .is_staged = share.is_staged});
  KernelConfig members;
  schedule_loads(steps, share, share.columns / pairing / width, members);
  describe_rows(source, gemm.matmul, members);
  if (takes_sums || gemm.takes_moments())
    members.type("Summed", gemm.region.operands[gemm.epilogue.code.back().as<loop::Store>()->operand].dtype);
  members.number("kPairing", pairing)
      .flag("kDefersCheck", steps.defers_check)
      .flag("kStaged", share.is_staged)
      .flag("kStagedElements", share.stages_residual && steps.element_bytes == kChunkBytes)
      .flag("kIsSparse", share.is_sparse)
      .flag("kEarlyNorm", early_norm)
      .flag("kWholeColumns", surely_multiple(gemm.n, share.tile_n))
      .flag("kAddedZeros", gemm.has_added_zeros());
  if (gemm.has_added_zeros()) {
    members.function(fmt::format(
        "DEVICE float exact_accumulator(Index row, Index column) const {{ return {}.sum(row, column); }}\n",
        print_exact_conv(source, gemm)));
  }
  return fmt::format("struct {} : Parameters {{\n{}{}}};\n", name, members.members(), steps.text);
}

}  // namespace castiron::cuda
