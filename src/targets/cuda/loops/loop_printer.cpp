#include "targets/cuda/loops/loop_printer.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "targets/cuda/codegen/instruction_printer.h"

namespace castiron::cuda {
namespace {

using loop::Ref;

struct Counter {
  std::string name;
  Dim extent;
};

Dim total_of(const std::vector<Counter>& counters) {
  Dim total = 1;
  for (const Counter& counter : counters) total = total * counter.extent;
  return total;
}

// The points that one thread repeats count as inner ones.
LoopProgram with_repeats(LoopProgram program, const LoopSchedule& schedule) {
  if (schedule.repeat == 1) return program;
  const std::vector<bool> depends = dependence_on(program, program.outer.end()[-2].variable);
  for (size_t i = 0; i < depends.size(); ++i) program.code[i].inner = depends[i];
  return program;
}

class LoopPrinter {
 public:
  LoopPrinter(const Region& region, const TargetOptions& target, const LoopSchedule& schedule)
      : program_(with_repeats(std::get<LoopProgram>(region.work), schedule)),
        schedule_(schedule),
        source_(region, target),
        printer_(source_, program_, vector_axis(), schedule.width),
        depths_(reduction_depths(program_)),
        outer_(name_axes(program_.outer, "outer", !schedule.along_inner)),
        inner_(name_axes(program_.inner, "inner", schedule.along_inner)) {
    for (Ref ref = 0; ref < count_of(program_.code); ++ref) {
      const loop::Instruction& instruction = program_.code[ref];
      const auto* load = instruction.as<loop::Load>();
      const bool must_wait =
          has_effect(ref) || is_reduce(ref) || (load != nullptr && !region.operands[load->operand].constant);
      is_early_.push_back(!must_wait && std::ranges::all_of(instruction.arguments(),
                                                            [&](Ref each) { return is_early_[each]; }));
    }
    // A short row stays in registers between the passes over it; a long one is read again.
    constexpr int64_t kMostKept = 32;
    const Dim units = total_of(inner_);
    const bool revisits =
        std::ranges::any_of(refs(), [&](Ref ref) { return program_.code[ref].inner && depths_[ref] > 0; });
    trips_ = units.is_constant() && schedule.splits == 1
                 ? std::optional(ceil_div(units.value(), schedule.group))
                 : std::nullopt;
    keeps_row_ = revisits && trips_ && *trips_ > 0 && *trips_ * schedule.width <= kMostKept;
    if (keeps_row_) printer_.keep_slots(static_cast<int>(*trips_));
  }

  Kernel print() {
    if (schedule_.repeat > 1) return source_.finish(repeating());
    if (schedule_.splits == 1) return source_.finish(whole());
    std::vector<KernelText> launches;
    for (int depth = 0; depth <= std::ranges::max(depths_); ++depth) launches.push_back(split_pass(depth));
    return source_.finish_all(launches);
  }

 private:
  int points_per_block() const { return schedule_.threads / schedule_.group; }

  // Up to the wait for the previous kernel.
  std::string start(int splits) {
    std::string body = "pdl_launch_dependents();\n" + locate_thread(splits);
    for (const Ref ref : refs()) body += printer_.declaration(ref);
    body += outer_statements([&](Ref ref) { return is_early_[ref]; });
    if (keeps_row_)
      body += inner_loop(statements([&](Ref ref) { return program_.code[ref].inner && is_early_[ref]; }));
    return body + "pdl_wait();\n";
  }

  KernelText launch_of(std::string body, int splits) const {
    const bool reduces = std::ranges::any_of(refs(), [&](Ref ref) { return is_reduce(ref); });
    return {.entry = reduces ? "reduce" : "elementwise",
            .headers = {"scalar.cuh", "reduce.cuh"},
            .body = std::move(body),
            .blocks = ceil_div(total_of(outer_), points_per_block()) * splits,
            .threads = schedule_.threads};
  }

  KernelText whole() {
    std::string body = start(1);
    for (int depth = 0; depth <= std::ranges::max(depths_); ++depth) {
      body += outer_statements([&](Ref ref) { return !is_early_[ref] && depths_[ref] == depth; });
      body += pass(depth);
    }
    return launch_of(body, 1);
  }

  // A load cannot pass a store, so all of a thread's points are computed before any is stored.
  KernelText repeating() {
    printer_.keep_slots(schedule_.repeat);
    std::string body = start(1);
    body += outer_statements([&](Ref ref) { return !is_early_[ref]; });
    for (const bool effects : {false, true}) {
      body += fmt::format(
          "UNROLL for (int slot = 0; slot < {}; ++slot) {{\n{}}}\n", schedule_.repeat,
          statements([&](Ref ref) { return program_.code[ref].inner && has_effect(ref) == effects; }));
    }
    return launch_of(body, 1);
  }

  // Each block finishes the reductions of the earlier passes for itself.
  KernelText split_pass(int depth) {
    const std::string own_pass = pass(depth);
    const int splits = own_pass.empty() ? 1 : schedule_.splits;
    std::string body = start(splits);
    for (int known = 0; known <= depth; ++known) {
      for (const Ref ref : reductions(known)) {
        body += begin_reduction(ref) +
                fmt::format("for (int part = member; part < {}; part += {}) {}{} = fn_{}({}, {});\n",
                            schedule_.splits, schedule_.group, each_lane(printer_.varies(ref)),
                            printer_.value(ref, "lane"), name_of(program_.code[ref].as<loop::Reduce>()->fn),
                            printer_.value(ref, "lane"), partial(ref, "part")) +
                end_reduction(ref);
      }
      body += outer_statements([&](Ref ref) {
        return !is_early_[ref] && depths_[ref] == known && (!has_effect(ref) || known == depth);
      });
    }
    body += own_pass;
    for (const Ref ref : reductions(depth + 1)) {
      body += fmt::format("if (active && member == 0) {{ {}{} = {}; }}\n", each_lane(printer_.varies(ref)),
                          partial(ref, "split"), printer_.value(ref, "lane"));
    }
    return launch_of(body, splits);
  }

  // One lane of a reduction's partial result, in scratch memory.
  std::string partial(Ref ref, std::string_view split) {
    const int lanes = printer_.varies(ref) ? schedule_.width : 1;
    std::string& array = partials_[ref];
    if (array.empty())
      array = source_.scratch(total_of(outer_) * schedule_.splits * lanes, program_.code[ref].dtype);
    return fmt::format("{}[(i64(point) * {} + {}) * {} + lane]", array, schedule_.splits, split, lanes);
  }

  loop::Axis vector_axis() const {
    const std::vector<loop::Axis>& axes = schedule_.along_inner ? program_.inner : program_.outer;
    return axes.empty() ? loop::Axis{0, 1} : axes.back();
  }

  std::vector<Ref> refs() const {
    std::vector<Ref> all(program_.code.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  bool is_reduce(Ref ref) const { return program_.code[ref].as<loop::Reduce>() != nullptr; }
  bool has_effect(Ref ref) const {
    return program_.code[ref].as<loop::Store>() != nullptr || program_.code[ref].as<loop::Check>() != nullptr;
  }

  // The counters that a linear number is split into, slowest first.
  std::vector<Counter> name_axes(const std::vector<loop::Axis>& axes, const std::string& prefix,
                                 bool has_vector) {
    std::vector<Counter> counters;
    for (const loop::Axis& axis : axes) {
      const bool is_vector = has_vector && &axis == &axes.back();
      counters.push_back({prefix + std::to_string(counters.size()),
                          is_vector ? floor_div(axis.extent, schedule_.width) : axis.extent});
      source_.bind(is_vector ? printer_.unit() : axis.variable, counters.back().name);
    }
    if (has_vector && schedule_.repeat > 1) {
      Counter& repeated = counters.end()[-2];
      source_.bind(axes.end()[-2].variable, fmt::format("{} * {} + slot", repeated.name, schedule_.repeat));
      repeated.extent = floor_div(repeated.extent, schedule_.repeat);
    }
    if (has_vector && schedule_.cross_axis) {
      source_.bind(printer_.unit(), fmt::format("{} * {} + near", counters.back().name, schedule_.run));
      counters.back().extent = floor_div(counters.back().extent, schedule_.run);
      std::rotate(counters.begin() + *schedule_.cross_axis, counters.begin() + *schedule_.cross_axis + 1,
                  counters.end());
      counters.push_back({"near", schedule_.run});
    }
    return counters;
  }

  std::string split(const std::string& number, const std::vector<Counter>& counters) {
    std::string text = fmt::format("Index {0}_rest = {0};\n", number);
    for (int i = count_of(counters) - 1; i > 0; --i) {
      text +=
          fmt::format("const Index {1} = plain_mod({0}_rest, {2});\n{0}_rest = plain_div({0}_rest, {2});\n",
                      number, counters[i].name, source_.size(counters[i].extent));
    }
    return counters.empty() ? ""
                            : text + fmt::format("const Index {} = {}_rest;\n", counters[0].name, number);
  }

  // Spare threads repeat the last point without storing, so that all of a block reach its barriers.
  std::string locate_thread(int splits) {
    const std::string total = source_.size(total_of(outer_));
    const std::string own_point = schedule_.along_inner ? fmt::format("/ {}", schedule_.group)
                                                        : fmt::format("% {}", points_per_block());
    const std::string member = schedule_.along_inner ? fmt::format("% {}", schedule_.group)
                                                     : fmt::format("/ {}", points_per_block());
    return fmt::format(
               "const int split = block_number() % {4};\nconst Index wanted = Index(block_number() / {4}) * "
               "{0} + "
               "int(threadIdx.x {1});\n"
               "const int member = {2};\nconst bool active = wanted < {3};\nconst Index point = active ? "
               "wanted : {3} - 1;\n",
               points_per_block(), own_point, schedule_.group == 1 ? "0" : "threadIdx.x " + member, total,
               splits) +
           split("point", outer_);
  }

  template <class Wanted>
  std::string statements(Wanted wanted) {
    std::string text;
    for (const Ref ref : refs()) {
      if (is_reduce(ref) || !wanted(ref)) continue;
      const std::string statement = printer_.statement(ref);
      text += has_effect(ref)
                  ? fmt::format("if (active{}) {{\n{}}}\n",
                                program_.code[ref].inner ? "" : " && member == 0 && split == 0", statement)
                  : statement;
    }
    return text;
  }

  template <class Wanted>
  std::string outer_statements(Wanted wanted) {
    return statements([&](Ref ref) { return !program_.code[ref].inner && wanted(ref); });
  }

  std::string inner_loop(const std::string& body) {
    constexpr int64_t kMostUnrolled = 32;
    if (body.empty()) return "";
    const Dim units = total_of(inner_);
    if (!trips_ || *trips_ > kMostUnrolled) {
      return fmt::format(
          "#pragma unroll 8\nfor (Index step = split * {} + member; step < {}; step += {}) {{\n{}{}}}\n",
          schedule_.group, source_.size(units), schedule_.group * schedule_.splits, split("step", inner_),
          body);
    }
    return fmt::format(
        "UNROLL for (int slot = 0; slot < {}; ++slot) {{\nconst Index step = slot * {} + member;\nif ({}) "
        "{{\n{}{}}}\n}}\n",
        *trips_, schedule_.group,
        surely_multiple(units, schedule_.group) ? "true" : "step < " + source_.size(units),
        split("step", inner_), body);
  }

  // The inner instructions of one pass: those of its depth, or without a kept row, all that its results need.
  std::vector<bool> needed_in_pass(int depth) const {
    std::vector<bool> needed(program_.code.size());
    for (Ref ref = count_of(needed) - 1; ref >= 0; --ref) {
      const loop::Instruction& instruction = program_.code[ref];
      if (keeps_row_) {
        needed[ref] = depths_[ref] == depth && !is_early_[ref];
        continue;
      }
      needed[ref] = is_reduce(ref)
                        ? depths_[ref] == depth + 1
                        : instruction.inner && (needed[ref] || (has_effect(ref) && depths_[ref] == depth));
      for (const Ref argument : instruction.arguments()) needed[argument] = needed[argument] || needed[ref];
    }
    return needed;
  }

  std::vector<Ref> reductions(int depth) const {
    std::vector<Ref> found = refs();
    std::erase_if(found, [&](Ref ref) { return !is_reduce(ref) || depths_[ref] != depth; });
    return found;
  }

  std::string each_lane(bool all) const {
    return fmt::format("UNROLL for (int lane = 0; lane < {}; ++lane) ", all ? schedule_.width : 1);
  }

  std::string begin_reduction(Ref ref) const {
    const loop::Instruction& instruction = program_.code[ref];
    return fmt::format("{}{} = {};\n", each_lane(printer_.varies(ref)), printer_.value(ref, "lane"),
                       literal_text(identity_of(instruction.as<loop::Reduce>()->fn, instruction.dtype)));
  }

  // Across the threads of a group.
  std::string end_reduction(Ref ref) const {
    const loop::Instruction& instruction = program_.code[ref];
    const std::string combine =
        fmt::format("[]({0} a, {0} b) {{ return fn_{1}(a, b); }}", type_name(instruction.dtype),
                    name_of(instruction.as<loop::Reduce>()->fn));
    return schedule_.along_inner ? fmt::format("v{0}[0] = reduce_contiguous<{1}, {2}>(v{0}[0], {3});\n", ref,
                                               schedule_.group, schedule_.threads, combine)
                                 : fmt::format("reduce_strided<{}, {}>(v{}, {});\n", schedule_.group,
                                               schedule_.threads, ref, combine);
  }

  const Operand& operand_of(Ref load) const {
    return source_.region().operands[program_.code[load].as<loop::Load>()->operand];
  }

  // If the reduction is a max-pooling of bytes, their load. They need not be taken out of their words.
  std::optional<Ref> packed_maximum(Ref ref) const {
    const loop::Reduce& reduce = *program_.code[ref].as<loop::Reduce>();
    const Ref load = printer_.padded_load(reduce.value).value_or(reduce.value);
    const auto* spec = program_.code[load].as<loop::Load>();
    const bool is_packed = reduce.fn == Fn::kMax && !schedule_.along_inner && !keeps_row_ &&
                           schedule_.width % 4 == 0 && spec != nullptr && program_.code[load].inner &&
                           printer_.is_contiguous(load) && is_8_bit_integer(operand_of(load).dtype);
    return is_packed ? std::optional(load) : std::nullopt;
  }

  std::string pass(int depth) {
    const std::vector<bool> needed = needed_in_pass(depth);
    std::string before;
    std::string body = statements([&](Ref ref) { return program_.code[ref].inner && needed[ref]; });
    std::string after;
    for (const Ref ref : reductions(depth + 1)) {
      const loop::Reduce& reduce = *program_.code[ref].as<loop::Reduce>();
      if (const std::optional<Ref> load = packed_maximum(ref)) {
        const std::string name = fmt::format("largest{}", ref);
        before += fmt::format("LargestBytes<{}, {}> {};\n", type_name(operand_of(*load).dtype),
                              schedule_.width, name);
        body += printer_.load_into(*load, "pooled" + name) + fmt::format("{0}.see(pooled{0});\n", name);
        after += printer_.unpack(ref, name + ".result()") + end_reduction(ref);
        continue;
      }
      before += begin_reduction(ref);
      body += fmt::format(
          "{0}{1} = fn_{2}({1}, {3});\n", each_lane(schedule_.along_inner || printer_.varies(ref)),
          printer_.value(ref, "lane"), name_of(reduce.fn), printer_.value(reduce.value, "lane"));
      after += end_reduction(ref);
    }
    return before + inner_loop(body) + after;
  }

  const LoopProgram program_;
  const LoopSchedule& schedule_;
  KernelSource source_;
  InstructionPrinter printer_;
  std::vector<int> depths_;
  std::vector<Counter> outer_, inner_;
  /// Whether an instruction needs only constants, and so may run before the previous kernel has finished.
  std::vector<bool> is_early_;
  std::optional<int64_t> trips_;
  bool keeps_row_ = false;
  std::map<Ref, std::string> partials_;
};

}  // namespace

Kernel print_loop(const Region& region, const TargetOptions& target, const LoopSchedule& schedule) {
  return LoopPrinter(region, target, schedule).print();
}

}  // namespace castiron::cuda
