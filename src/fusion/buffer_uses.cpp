#include "fusion/buffer_uses.h"

namespace castiron {

void for_each_buffer(Step& step, const BufferVisitor& visit) {
  const auto visit_all = [&](std::vector<Dense>& tensors) {
    for (Dense& tensor : tensors) visit(tensor.buffer, step.device);
  };
  const auto visit_condition = [&](Condition& condition) {
    if (int* buffer = std::get_if<int>(&condition)) visit(*buffer, step.device);
  };
  std::visit(Overloaded{
                 [&](Region& region) {
                   for (Operand& operand : region.operands) {
                     if (operand.buffer >= 0) visit(operand.buffer, step.device);
                   }
                 },
                 [&](ReadStep& read) { visit(read.buffer, step.device); },
                 [](AssignStep&) {},
                 [](op::Require&) {},
                 [&](IfStep& branch) {
                   visit_condition(branch.condition);
                   for_each_buffer(branch.then_block, visit);
                   for_each_buffer(branch.else_block, visit);
                   visit_all(branch.results);
                 },
                 [&](LoopStep& loop) {
                   visit_condition(loop.condition);
                   visit_all(loop.initial);
                   visit_all(loop.carried);
                   for_each_buffer(loop.body, visit);
                 },
                 [&](CustomStep& custom) {
                   visit_all(custom.inputs);
                   visit_all(custom.outputs);
                 },
             },
             step.work);
}

void for_each_result(Block& block, const BufferVisitor& visit) {
  for (Dense& output : block.outputs) visit(output.buffer, 0);
  if (int* buffer = std::get_if<int>(&block.proceed)) visit(*buffer, 0);
}

void for_each_buffer(Block& block, const BufferVisitor& visit) {
  for (Step& step : block.steps) for_each_buffer(step, visit);
  for_each_result(block, visit);
}

}  // namespace castiron
