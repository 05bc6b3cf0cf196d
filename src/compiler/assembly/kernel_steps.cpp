#include "compiler/assembly/kernel_steps.h"

#include "base/numeric.h"
#include "base/text.h"
#include "compiler/assembly/workload.h"

namespace castiron {
namespace {

class VariantWriter final : public StepWriter {
 public:
  VariantWriter(const Step& step, std::span<const int> buffers, IntProgram& program, Sections& sections)
      : step_(step), buffers_(buffers), program_(program), sections_(sections) {}

  int buffer(int number) override { return buffers_[number]; }
  int formula(const Dim& dim) override { return program_(dim); }
  int section(const Tensor& content) override { return sections_.add(content); }
  bool goes_backwards() const override { return step_.goes_backwards; }

 private:
  const Step& step_;
  std::span<const int> buffers_;
  IntProgram& program_;
  Sections& sections_;
};

}  // namespace

std::vector<fb::ActionUnion> to_actions(const Step& step, const Kernel& kernel, const Dim& condition,
                                        std::span<const int> buffers, IntProgram& program,
                                        Sections& sections) {
  VariantWriter writer(step, buffers, program, sections);
  return kernel.code->steps(condition, writer);
}

std::unique_ptr<fb::WorkT> to_work(const Region& region, const Kernel& kernel, const Dim& condition,
                                   std::span<const int> buffers, IntProgram& program) {
  const Workload workload = workload_of(region);
  auto work = std::make_unique<fb::WorkT>();
  work->precision = name_of(kernel.precision.value_or(region.precision));
  std::vector<std::string> tuned;
  for (const Dim& value : workload.size_values) tuned.push_back(std::to_string(value.opt()));
  work->size = fill_placeholders(workload.size_pattern, tuned);
  if (!static_shape(workload.size_values)) {
    work->size_pattern = workload.size_pattern;
    work->size_values = program(workload.size_values);
  }
  work->condition = program(condition);
  work->operations = program(workload.operations);
  work->bytes = program(workload.bytes);
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (const auto* scratch = std::get_if<Kernel::Scratch>(&kernel.buffers[i]))
      work->accesses.emplace_back(buffers[i], program(scratch->bytes), true);
    const int* index = std::get_if<int>(&kernel.buffers[i]);
    if (index == nullptr || region.operands[*index].constant) continue;
    const Operand& operand = region.operands[*index];
    work->accesses.emplace_back(
        buffers[i], program(operand.size * static_cast<int64_t>(size_of(operand.dtype))), operand.written);
  }
  return work;
}

}  // namespace castiron
