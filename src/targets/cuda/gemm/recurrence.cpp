// Tactics for kernels/recurrence.cuh.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "targets/cuda/codegen/config.h"
#include "targets/cuda/codegen/instruction_printer.h"
#include "targets/cuda/families.h"

namespace castiron::cuda {
namespace {

constexpr int64_t kWarpUnits = 8;
constexpr int64_t kSequences = 8;
constexpr int64_t kMostWarps = 16;
constexpr int64_t kChunkBytes = 64;

// How a layer is spread over a cluster.
struct Spread {
  Spread(const Region& region, const TargetOptions& target, int64_t cluster_blocks)
      : work(std::get<RecurrenceRegion>(region.work)),
        element_bytes(static_cast<int64_t>(size_of(region.types.a))),
        units(work.weights.shape[2].value()),
        pairs(ceil_div(work.gates, 2)),
        blocks(cluster_blocks),
        warps(ceil_div(units, kWarpUnits * blocks)),
        chunks(ceil_div(blocks * warps * kWarpUnits * element_bytes, kChunkBytes)) {
    // Half of the registers that a thread can have, and less where the operands are split.
    const int64_t registers = (warps <= 8 ? 128 : warps <= 12 ? 64 : 32) / (element_bytes == 4 ? 2 : 1);
    register_chunks = std::min(chunks, registers / (8 * pairs));
    shared_chunks = std::min(chunks - register_chunks,
                             (target.device.shared_bytes - state_bytes()) / block_chunk_bytes());
  }

  const RecurrenceRegion& work;
  int64_t element_bytes, units, pairs, blocks, warps, chunks;
  int64_t register_chunks = 0;
  int64_t shared_chunks = 0;

  // The kernel's struct Shared.
  int64_t state_bytes() const {
    return 2 * kSequences * (chunks | 1) * kChunkBytes + warps * kSequences * kWarpUnits * element_bytes + 16;
  }
  // A warp has 16 rows for each pair of gates.
  int64_t block_chunk_bytes() const { return warps * pairs * 16 * kChunkBytes; }
};

// [warp][chunk][half][pair of gates][lane][word]. A lane reads 16 bytes of the state at once, and their words
// are the two of B for each half. The lane's four words of A are those of K for its unit in the two gates.
Tensor packed(const Region& region, const Spread& spread) {
  const View& view = spread.work.weights;
  const Tensor source = converted(region.operands[view.operand].constant->current_elements(), DType::kF32);
  const int64_t per_word = 4 / spread.element_bytes;
  Tensor result(DType::kF32,
                {spread.blocks * spread.chunks * spread.block_chunk_bytes() / spread.element_bytes});
  int64_t number = 0;
  for (float& element : result.values<float>()) {
    int64_t rest = number++;
    const auto take = [&](int64_t count) { return std::exchange(rest, rest / count) % count; };
    const int64_t in_word = take(per_word);
    const int64_t second_gate = take(2);
    const int64_t second_word = take(2);
    const int64_t lane = take(32);
    const int64_t gate = 2 * take(spread.pairs) + second_gate;
    const int64_t word = 2 * take(2) + second_word;
    const int64_t k = (16 * take(spread.chunks) + 4 * (lane % 4) + word) * per_word + in_word;
    const int64_t unit = rest * kWarpUnits + lane / 4;
    if (gate >= spread.work.gates || k >= spread.units || unit >= spread.units) continue;
    element = source.values<float>()[view.offset.value() + k * view.strides[2].value() +
                                     (gate * spread.units + unit) * view.strides[3].value()];
  }
  return converted(result, region.types.a);
}

std::string print_cell(KernelSource& source, const RecurrenceRegion& work) {
  const LoopProgram& cell = work.cell;
  InstructionPrinter printer(source, cell, cell.outer[2], 1);
  if (size_of(source.region().types.a) == 2) printer.allow_approximations();
  source.bind(cell.outer[0].variable, "step");
  source.bind(cell.outer[1].variable, "sequence");
  source.bind(printer.unit(), "unit");
  std::string fields;
  std::string fetches;
  std::string body;
  for (loop::Ref ref = 0; ref < count_of(cell.code); ++ref) {
    body += printer.declaration(ref);
    if (const auto load = printer.packed_load(ref)) {
      fields += fmt::format(" {} v{};", load->type, ref);
      fetches += load->expression + ", ";
      body += printer.unpack(ref, fmt::format("fetched.v{}", ref));
    } else {
      body += (cell.code[ref].as<loop::Store>() != nullptr ? "if (exists) " : "") + printer.statement(ref);
    }
  }
  if (const std::string check = printer.overflow_check(work.states[0].next); !check.empty())
    body += "if (exists) " + check;
  std::string loads;
  std::string stores;
  for (size_t i = 0; i < work.states.size(); ++i) {
    const auto& [initial, next, result] = work.states[i];
    body += fmt::format("accumulators[{}] = {};\n", work.gates + static_cast<int64_t>(i),
                        printer.value(next, "0"));
    const std::string data = source.operand(initial.operand);
    loads += fmt::format("states[{}] = widen({}[{} + sequence * {} + unit * {}]);\n", i, data,
                         source.size(initial.offset), source.size(initial.strides[0]),
                         source.size(initial.strides[1]));
    stores += fmt::format("{}[sequence * Config::kUnits + unit] = {}(states[{}]);\n", source.operand(result),
                          type_name(source.region().operands[result].dtype), i);
  }
  return fmt::format(R"(struct Cell : Parameters {{
struct Fetched {{{fields} }};
DEVICE Fetched fetch(Index step, Index sequence, Index unit) const {{ return {{{fetches}}}; }}
DEVICE void run(Index step, Index sequence, Index unit, bool exists, const Fetched& fetched, float* accumulators) const {{
{body}}}
DEVICE void load_states(Index sequence, Index unit, float* states) const {{
{loads}}}
DEVICE void store_states(Index sequence, Index unit, const float* states) const {{
{stores}}}
}};
)",
                     fmt::arg("fields", fields), fmt::arg("fetches", fetches), fmt::arg("body", body),
                     fmt::arg("loads", loads), fmt::arg("stores", stores));
}

Kernel build(const Region& region, const TargetOptions& target, const Spread& spread) {
  const RecurrenceRegion& work = spread.work;
  const Dim& batch = work.cell.outer[1].extent;
  KernelSource source(region, target);
  KernelConfig config;
  config.type("Element", region.types.a)
      .flag("kSplit", region.precision == Precision::kFp32)
      .number("kUnits", spread.units)
      .number("kGates", work.gates)
      .number("kStates", count_of(work.states))
      .number("kBlocks", spread.blocks)
      .number("kWarps", spread.warps)
      .number("kChunks", spread.chunks)
      .number("kRegisterChunks", spread.register_chunks)
      .number("kSharedChunks", spread.shared_chunks);
  const std::string cell = print_cell(source, work);
  const std::string weights = source.constant(packed(region, spread));
  const std::string sizes = source.sizes({work.cell.outer[0].extent, batch});
  return source.finish(
      {.entry = "recurrence",
       .headers = {"scalar.cuh", "recurrence.cuh"},
       .definitions = config.text() + cell,
       .body = fmt::format("Recurrence<Config, Cell>(Cell{{PARAMETERS}}, {}, {}).run();\n", weights, sizes),
       .blocks = ceil_div(batch, kSequences) * spread.blocks,
       .threads = static_cast<int>(32 * spread.warps),
       .shared_bytes =
           static_cast<int>(spread.state_bytes() + spread.shared_chunks * spread.block_chunk_bytes()),
       .cluster = static_cast<int>(spread.blocks)});
}

}  // namespace

// Beyond these, a step would wait longer for weights from L2 than kernels on the whole GPU take.
int64_t largest_recurrence(Precision precision, const TargetOptions& target) {
  if (!target.generation().multiplies(matrix_dtype_of(precision))) return 0;
  if (!target.generation().has_clusters) return kMostWarps * kWarpUnits;
  return size_of(matrix_dtype_of(precision)) == 2 ? 768 : 512;
}

Tactics recurrence_tactics(const Region& region, const TargetOptions& target) {
  // One warp for each of an SM's schedulers.
  constexpr int64_t kBestWarps = 4;
  std::vector<int64_t> sizes;
  for (const int64_t blocks : {1, 2, 4, 8}) {
    const int64_t warps = Spread(region, target, blocks).warps;
    if (warps <= kMostWarps && (blocks == 1 || (target.generation().has_clusters && warps > 1)))
      sizes.push_back(blocks);
  }
  std::ranges::stable_sort(
      sizes, {}, [&](int64_t blocks) { return std::max(Spread(region, target, blocks).warps, kBestWarps); });
  Tactics tactics;
  for (const int64_t blocks : sizes) {
    const std::string name = fmt::format("recurrence_c{}", blocks);
    tactics.push_back(
        {.name = name,
         .build = [&region, &target, blocks] { return build(region, target, {region, target, blocks}); },
         .weight_layout = name});
  }
  return tactics;
}

}  // namespace castiron::cuda
