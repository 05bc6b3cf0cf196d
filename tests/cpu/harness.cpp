#include "cpu/harness.h"

#include "fusion/schedule.h"
#include "ir/evaluate.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/processor.h"
#include "support/allocations.h"
#include "targets/cpu/call_builder.h"
#include "targets/cpu/cpu_target.h"

namespace castiron::test {
namespace {

Tensor poisoned(int64_t bytes) {
  Tensor memory(DType::kU8, {bytes});
  std::fill_n(memory.data(), bytes, std::byte{0xff});
  return memory;
}

class Runner {
 public:
  Runner(const Graph& graph, const Feeds& feeds, int threads)
      : schedule_(fuse(graph, [](const Node&) { return Site(); })),
        target_(cpu::make_target({threads})),
        pool_(cpu::make_thread_pool(threads)) {
    for (size_t i = 0; i < feeds.size(); ++i) {
      const Shape& shape = schedule_.inputs[i].type.shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) symbols_.bind(shape[axis], feeds[i].shape()[axis]);
    }
    for (const Buffer& buffer : schedule_.buffers) {
      buffers_.push_back(buffer.constant ? buffer.constant->elements() : poisoned(symbols_(buffer.bytes())));
    }
    for (size_t i = 0; i < feeds.size(); ++i) buffers_[schedule_.inputs[i].buffer] = feeds[i];
  }

  CpuRun run(size_t tactic) {
    for (const Step& step : schedule_.main.steps) {
      if (const auto* region = std::get_if<Region>(&step.work)) run_region(*region, tactic);
    }
    for (const Dense& output : schedule_.main.outputs) {
      Tensor& memory = buffers_[output.buffer];
      result_.outputs.emplace_back(output.type.dtype, symbols_(output.type.shape), memory.data(),
                                   std::make_shared<Tensor>(memory));
    }
    return result_;
  }

 private:
  void run_region(const Region& region, size_t choice) {
    std::vector<Tactic> tactics = target_->tactics(region);
    std::erase_if(tactics, [](const Tactic& each) { return !each.library.empty(); });
    const Tactic& tactic = tactics[std::min(choice, tactics.size() - 1)];
    result_.tactics.insert(tactic.name.substr(0, tactic.name.rfind('_')));
    result_.most_tactics = std::max(result_.most_tactics, tactics.size());
    Kernel built = tactic.build();
    std::vector<std::byte*> pointers;
    std::vector<std::span<const std::byte>> constants;
    for (Kernel::Buffer& buffer : built.buffers) {
      const int* operand = std::get_if<int>(&buffer);
      Tensor& memory =
          operand != nullptr ? buffers_[region.operands[*operand].buffer] : std::get<Tensor>(buffer);
      pointers.push_back(memory.data());
      constants.push_back(operand == nullptr || region.operands[*operand].constant
                              ? bytes_of(memory)
                              : std::span<const std::byte>());
    }
    const auto& call = cpu::call_of(built);
    const std::vector<int64_t> parameters = symbols_(call.parameters);
    const auto kernel = cpu::load_kernel(call.description, constants, parameters.size());
    Tensor scratch = poisoned(static_cast<int64_t>(kernel->scratch_bytes(parameters, *pool_)));
    const int64_t before = allocations_of_thread();
    const std::optional<int> failed = kernel->run({pointers, parameters, scratch.data(), pool_.get()});
    EXPECT_EQ(allocations_of_thread(), before) << tactic.name << " allocates";
    if (failed) result_.failures.push_back(region.messages.at(*failed));
  }

  Schedule schedule_;
  std::unique_ptr<Target> target_;
  std::shared_ptr<cpu::ThreadPool> pool_;
  SymbolValues symbols_;
  std::vector<Tensor> buffers_;
  CpuRun result_;
};

}  // namespace

Feeds random_feeds(const Graph& graph, int64_t extent) {
  Feeds feeds;
  for (const ValueId value : graph.inputs) {
    const TensorType& type = graph.type(value);
    std::vector<int64_t> shape;
    for (const Dim& dim : type.shape) shape.push_back(dim.is_constant() ? dim.value() : extent);
    feeds.push_back(random_tensor(type.dtype, shape, feeds.size() + 1, is_float(type.dtype) ? 1 : 5));
  }
  return feeds;
}

CpuRun run_on_cpu(const Graph& graph, const Feeds& feeds, size_t tactic, int threads) {
  return Runner(graph, feeds, threads).run(tactic);
}

void for_each_instruction_set(const std::function<void()>& action) {
  for (const cpu::InstructionSet set : cpu::available_instruction_sets()) {
    SCOPED_TRACE(name_of(set));
    cpu::force_instruction_set(set);
    action();
  }
}

void expect_right(const Graph& graph, const Feeds& feeds, double tolerance) {
  const std::vector<Tensor> expected = evaluate(graph, feeds);
  for_each_instruction_set([&] {
    for (size_t tactic = 0, count = 1; tactic < count; ++tactic) {
      for (const int threads : {1, 3}) {
        const CpuRun run = run_on_cpu(graph, feeds, tactic, threads);
        count = run.most_tactics;
        EXPECT_TRUE(run.failures.empty());
        for (size_t i = 0; i < expected.size(); ++i) {
          ASSERT_TRUE(is_close(run.outputs.at(i), expected[i], tolerance))
              << "output " << i << ", tactic " << tactic << ", " << threads << " threads";
        }
      }
    }
  });
}

Graph graph_of(const std::function<Val(Builder&)>& define) {
  Builder builder;
  builder.add_output("y", define(builder));
  return builder.finish();
}

}  // namespace castiron::test
