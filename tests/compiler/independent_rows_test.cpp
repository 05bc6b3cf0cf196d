#include "compiler/independent_rows.h"

#include "base/numeric.h"
#include "compiler/compile_graph.h"
#include "compiler/harness.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/control_flow.h"
#include "frontends/lowerings/indexing.h"
#include "frontends/lowerings/random.h"
#include "frontends/lowerings/recurrence.h"
#include "frontends/lowerings/shapes.h"
#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/rewrite.h"
#include "passes/pipeline.h"
#include "support/random_graph.h"

namespace castiron::test {
namespace {

Tensor row_of(const Tensor& batch, int64_t row) {
  std::vector<int64_t> shape = batch.shape();
  const std::vector<int64_t> strides = dense_strides(shape);
  shape[0] = 1;
  return strided_copy(batch, shape, strides, row * strides[0]);
}

// What has_independent_rows() claims, tried on one batch with the reference evaluator.
testing::AssertionResult rows_run_as_alone(const Graph& graph, const std::vector<Tensor>& batch) {
  const int64_t rows = batch[0].shape()[0];
  const std::vector<Tensor> together = evaluate(graph, batch);
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<Tensor> inputs;
    for (const Tensor& input : batch) inputs.push_back(row_of(input, row));
    const std::vector<Tensor> alone = evaluate(graph, inputs);
    for (size_t i = 0; i < alone.size(); ++i) {
      if (together[i].shape().empty() || together[i].shape()[0] != rows)
        return testing::AssertionFailure() << "an output has another number of rows";
      if (testing::AssertionResult same = is_close(row_of(together[i], row), alone[i], 0); !same)
        return same << " in row " << row;
    }
  }
  return testing::AssertionSuccess();
}

// A function of x, which is float32 [batch, length, 4].
struct Case {
  std::string name;
  std::function<Val(Val)> function;
};

Graph graph_of(const Case& each) {
  Builder builder;
  const Shape shape{new_symbol(builder, "batch", 0, kUnbounded, 3), new_symbol(builder, "length", 0, 64, 2),
                    4};
  builder.add_output("y", each.function(builder.input("x", {DType::kF32, shape})));
  return builder.finish();
}

Val dense(Val x) { return matmul(x, random_weights(x.builder(), {4, 4})); }

Val indices_like(Val x, int64_t limit) {
  return map(Fn::kRem, cast(map(Fn::kAbs, x) * 100, DType::kI64), x.builder().scalar(limit, DType::kI64));
}

Val run_steps(Val time_major) {
  const Val zeros = full(time_major.builder(), {time_major.dim(1), 4}, 0, DType::kF32);
  const Cell cell = [](Nested&, Val input, const std::vector<Val>& states) {
    return std::vector{map(Fn::kTanh, input + dense(states[0]))};
  };
  return run_recurrence(time_major, {zeros}, {}, false, cell).outputs;
}

Val branch_on(Val condition, Val x, const std::function<Val(Val)>& then_function) {
  Nested then_branch(x.builder());
  Nested else_branch(x.builder());
  return add_if(condition, {then_branch, {then_function(then_branch.capture(x))}},
                {else_branch, {-else_branch.capture(x)}})[0];
}

Val repeat(Val trips, Val x, const std::function<Val(Val)>& step) {
  LoopBuilder loop(x.builder(), trips, {});
  return loop.finish({}, {step(loop.carry(x))}, {}).carried[0];
}

Val size_of_axis(Val x, int axis, DType dtype = DType::kI64) {
  return x.builder().dim_value(x.dim(axis), dtype);
}

TEST(IndependentRows, AreProved) {
  const std::vector<Case> cases{
      {"a dense layer", [](Val x) { return map(Fn::kGelu, dense(x) + random_weights(x.builder(), {4})); }},
      {"weights on the left",
       [](Val x) {
         const Val columns = swap_axes(merge_axes(x, 0, 2), 0, 1);
         return reshape(swap_axes(matmul(random_weights(x.builder(), {4, 4}), columns), 0, 1), x.shape());
       }},
      {"a convolution, a pool and a softmax",
       [](Val x) {
         const Val y = conv(swap_axes(x, 1, 2), random_weights(x.builder(), {6, 4, 3}), {{1}, {1}, {2}, {2}});
         return softmax(reduce(Fn::kMax, window(y, {{2, 2, 2}}), {2, 3}), {1});
       }},
      {"tokens merged with the batch",
       [](Val x) {
         return reshape(dense(merge_axes(x, 0, 2)) + random_weights(x.builder(), {4}), x.shape());
       }},
      {"heads merged with the batch, time-major",
       [](Val x) {
         const Val tokens = dense(merge_axes(swap_axes(x, 0, 1), 0, 2));
         const Val heads = swap_axes(reshape(tokens, {x.dim(1), x.dim(0) * 2, 2}), 0, 1);
         const Val mixed = matmul(softmax(matmul(heads, swap_axes(heads, 1, 2)), {2}), heads);
         return swap_axes(reshape(swap_axes(mixed, 0, 1), {x.dim(1), x.dim(0), 4}), 0, 1);
       }},
      {"attention with a causal mask, and a norm",
       [](Val x) {
         const Val ahead = iota(x.builder(), x.dim(1), 0, 2) - iota(x.builder(), x.dim(1), 1, 2);
         const Val q = unsqueeze(normalize(x, {{2}, 1e-5}), 1);
         return attention(q, q, q, cast(minimum(ahead, 0), DType::kF32) * 1e9, {0.5});
       }},
      {"an embedding",
       [](Val x) { return gather(random_weights(x.builder(), {5, 2}), {indices_like(x, 5)}, 0); }},
      {"each row gathers from itself", [](Val x) { return gather_elements(x, indices_like(x, 4), 2); }},
      {"each merged row gathers from itself",
       [](Val x) {
         const Val merged = merge_axes(x, 0, 2);
         return reshape(gather_elements(merged, indices_like(merged, 4), 1), x.shape());
       }},
      {"each row scatters into itself",
       [](Val x) { return scatter_elements(x, indices_like(x, 4), x, 2, Fn::kAdd); }},
      {"scans, TopK, pads and concats along other axes",
       [](Val x) {
         return concat({top_k(scan(Fn::kAdd, x, 1), 2, 2, true).first, pad_axis(x, 2, 1, 1)}, 2);
       }},
      {"a reshape that is checked at run time", [](Val x) { return reshape(x, {x.dim(0), 8}); }},
      {"the length as data", [](Val x) { return x / size_of_axis(x, 1, DType::kF32); }},
      {"a recurrence over the length", [](Val x) { return swap_axes(run_steps(swap_axes(x, 0, 1)), 0, 1); }},
      {"a branch on the length", [](Val x) { return branch_on(less(1, size_of_axis(x, 1)), x, dense); }},
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(each.name);
    const Graph graph = graph_of(each);
    EXPECT_TRUE(has_independent_rows(graph));
    EXPECT_TRUE(has_independent_rows(optimize(graph, {})));
    EXPECT_TRUE(rows_run_as_alone(graph, random_feed(graph)));
  }
}

// Each keeps the number of rows, and each really mixes them.
TEST(IndependentRows, AreNotClaimedWhereRowsMix) {
  const auto rows = [](Val x) { return iota(x.builder(), x.dim(0)); };
  const auto mix = [](Val x) { return x - mean(x, {0}); };
  const std::vector<Case> cases{
      {"a reduction", mix},
      {"a dynamic scale", [](Val x) { return x / reduce(Fn::kMax, x, {0, 1, 2}); }},
      {"a norm", [](Val x) { return normalize(x, {{0, 2}, 1e-5}); }},
      {"a scan", [](Val x) { return scan(Fn::kAdd, x, 0); }},
      {"a sort", [](Val x) { return top_k(x, 0, x.dim(0), true).first; }},
      {"a reversal", [](Val x) { return reverse(x, 0); }},
      {"a shift", [](Val x) { return pad_axis(x, 0, 1, -1); }},
      {"the first row", [](Val x) { return x + take(x, 0, 0); }},
      {"a slice of a concat", [](Val x) { return slice(concat({x, -x}, 0), 0, 1, x.dim(0)); }},
      {"a concat cut into rows", [](Val x) { return reshape(concat({x, -x}, 0), {x.dim(0), x.dim(1), 8}); }},
      {"a window", [](Val x) { return window(pad_axis(x, 0, 1, 0), {{0, 2}}); }},
      {"a convolution",
       [](Val x) {
         const Val weights = random_weights(x.builder(), {4, 4, 3});
         return move_axis(conv(move_axis(x, 0, 2), weights, {{1}, {1}, {1}, {1}}), 2, 0);
       }},
      {"K of a GEMM",
       [](Val x) {
         const Val flat = merge_axes(x, 1, 3);
         return matmul(flat, matmul(swap_axes(flat, 0, 1), flat));
       }},
      {"attention between rows",
       [](Val x) {
         const Val q = unsqueeze(swap_axes(x, 0, 1), 0);
         return move_axis(attention(q, q, q, {}, {0.5}), 2, 0);
       }},
      {"merged one way and split the other", [](Val x) { return reshape(swap_axes(x, 0, 1), x.shape()); }},
      {"merged in two ways and added",
       [](Val x) { return reshape(merge_axes(x, 0, 2) + merge_axes(swap_axes(x, 0, 1), 0, 2), x.shape()); }},
      {"the position as data", [&](Val x) { return x + along(cast(rows(x), DType::kF32), 0, 3); }},
      {"the position as the result", rows},
      {"the position in a table",
       [&](Val x) { return x + gather(random_weights(x.builder(), {8, 1, 4}), {rows(x)}, 0); }},
      {"the position on another axis",
       [&](Val x) { return gather(swap_axes(x, 1, 2), {rows(x), rows(x)}, 0); }},
      {"the start of a table",
       [](Val x) { return x + slice(random_weights(x.builder(), {8, 1, 4}), 0, 0, x.dim(0)); }},
      {"the previous row", [&](Val x) { return gather(x, {rows(x) - 1}, 0); }},
      {"rows chosen by data",
       [](Val x) { return gather(x, {indices_like(take(take(x, 2, 0), 1, 0), 2) - 1}, 0); }},
      {"a scatter to the previous row", [&](Val x) { return scatter(x, x, {rows(x) - 1}, 0); }},
      {"the batch size as data", [](Val x) { return x / size_of_axis(x, 0, DType::kF32); }},
      {"the batch size as an offset", [](Val x) { return slice(x, 2, floor_mod(x.dim(0), 4), 1); }},
      {"the batch size as an extent", [](Val x) { return repeat_each(x, 2, x.dim(0)); }},
      {"a size read from data",
       [](Val x) { return x + cast(size_of_axis(nonzero(less(0, x)), 1), DType::kF32); }},
      {"random numbers",
       [](Val x) { return x + random_uniform({x.builder().scalar(0, DType::kI64)}, x.shape()); }},
      {"a recurrence over the rows", run_steps},
      {"a branch on the batch size", [](Val x) { return branch_on(less(1, size_of_axis(x, 0)), x, dense); }},
      {"a branch that mixes", [&](Val x) { return branch_on(less(1, size_of_axis(x, 1)), x, mix); }},
      {"a trip for each row", [](Val x) { return repeat(size_of_axis(x, 0), x, dense); }},
      {"a body that mixes", [&](Val x) { return repeat(size_of_axis(x, 1), x, mix); }},
      {"a body that reorders merged rows",
       [](Val x) {
         const auto reorder = [&](Val merged) {
           return merge_axes(swap_axes(reshape(merged, x.shape()), 0, 1), 0, 2);
         };
         return reshape(repeat(x.builder().scalar(1, DType::kI64), merge_axes(x, 0, 2), reorder), x.shape());
       }},
  };
  for (const Case& each : cases) {
    SCOPED_TRACE(each.name);
    const Graph graph = graph_of(each);
    EXPECT_FALSE(has_independent_rows(graph));
    EXPECT_FALSE(has_independent_rows(optimize(graph, {})));
    EXPECT_FALSE(rows_run_as_alone(graph, random_feed(graph)));
  }
}

TEST(IndependentRows, AreNotClaimedWhereOneRunCannotShowIt) {
  const std::vector<Case> cases{
      {"a check that only a batch passes",
       [](Val x) {
         x.builder().require(is_less(1, x.dim(0)), "one row is too few");
         return -x;
       }},
      {"noise that rows would share",
       [](Val x) { return x + random_uniform({x.builder().scalar(0, DType::kI64)}, {4}); }},
      {"a custom operator", [](Val x) { return x.builder().add(op::Custom{"my.op", {}, {x.type()}}, {x}); }},
      {"an input without rows", [](Val x) { return x + x.builder().input("bias", {DType::kF32, {4}}); }},
      {"an input with the batch on two axes",
       [](Val x) {
         return reduce(Fn::kAdd, x.builder().input("pairs", {DType::kF32, {x.dim(0), x.dim(0)}}), {1});
       }},
      {"an output without rows", [](Val x) { return random_weights(x.builder(), {4}); }},
      {"an output with its rows on the second axis", [](Val x) { return swap_axes(x, 0, 1); }},
  };
  for (const Case& each : cases) EXPECT_FALSE(has_independent_rows(graph_of(each))) << each.name;
}

TEST(IndependentRows, MayHaveAnotherNameInEachInput) {
  const auto add_input = [](Val x) {
    return x + x.builder().input("z", {DType::kF32, {new_symbol(x.builder(), "z[0]"), 1, 4}});
  };
  EXPECT_TRUE(has_independent_rows(graph_of({"", add_input})));
}

TEST(IndependentRows, AreRecordedInThePlan) {
  const auto is_recorded = [](const std::function<Val(Val)>& function) {
    return Engine(compile_graph(graph_of({"", function}), options_for("cpu"))).rows_are_independent();
  };
  EXPECT_TRUE(is_recorded(dense));
  EXPECT_FALSE(is_recorded([](Val x) { return softmax(x, {0}); }));
}

// Makes a random graph one that a server might batch, with its symbol "m" as the batch size: each input
// either gets its rows first, or becomes a constant. There is one such graph for each value that has the
// batch size in an extent, with that value, cut into rows, as its output.
class Batchable {
 public:
  explicit Batchable(const Graph& source)
      : batch_(source.type(source.inputs[0]).shape[0]), builder_(source.symbols) {
    Rewriter rewriter(source, builder_);
    for (const Node& node : source.nodes) {
      if (const auto* input = node.as<op::Input>()) {
        rewriter.set(node.outputs[0], stand_in_for(*input));
        continue;
      }
      rewriter.copy(node);
      for (const ValueId value : node.outputs) add_outputs(rewriter[value]);
    }
    whole_ = builder_.finish();
  }

  std::vector<Graph> graphs() const {
    std::vector<Graph> all;
    for (const Output& output : whole_.outputs) {
      Graph graph = whole_;
      graph.outputs = {output};
      all.push_back(remove_dead_nodes(std::move(graph)));
    }
    return all;
  }

 private:
  Val stand_in_for(const op::Input& input) {
    Shape shape = input.type.shape;
    if (std::ranges::count(shape, batch_) == 1) {
      const auto place = std::ranges::find(shape, batch_);
      const int64_t axis = place - shape.begin();
      std::rotate(shape.begin(), place, place + 1);
      return move_axis(builder_.input(input.name, {input.type.dtype, shape}), 0, axis);
    }
    std::vector<int64_t> extents;
    for (const Dim& extent : shape) extents.push_back(extent.is_constant() ? extent.value() : 1);
    const Tensor elements = random_tensor(input.type.dtype, extents, count_of(builder_.graph().nodes), 4);
    return broadcast_to(builder_.constant(elements), shape);
  }

  void add_outputs(Val x) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim rest = floor_div(x.dim(axis), batch_);
      if (rest == 0 || rest * batch_ != x.dim(axis)) continue;
      builder_.add_output("y", move_axis(replace_axes(x, axis, axis + 1, {batch_, rest}), axis, 0));
      if (rest != 1)
        builder_.add_output("y", move_axis(replace_axes(x, axis, axis + 1, {rest, batch_}), axis + 1, 0));
    }
  }

  Dim batch_;
  Builder builder_;
  Graph whole_;
};

TEST(IndependentRows, AreTrulySoInRandomGraphs) {
  int proved = 0;
  int mixed = 0;
  for (unsigned seed = 0; seed < 600 && !HasFailure(); ++seed) {
    const Graph source = random_graph(seed).graph;
    const Shape& first = source.type(source.inputs[0]).shape;
    if (first[0].is_constant() || std::ranges::count(first, first[0]) > 1) continue;
    for (const Graph& graph : Batchable(source).graphs()) {
      const std::vector<Tensor> batch = random_feed(graph, {{"m", 2 + seed % 3}, {"n", 1 + seed % 5}});
      if (has_independent_rows(graph)) {
        ++proved;
        EXPECT_TRUE(rows_run_as_alone(graph, batch)) << "seed " << seed << "\n" << to_string(graph);
      } else if (mixed < 500) {
        mixed += rows_run_as_alone(graph, batch) ? 0 : 1;
      }
    }
  }
  // The search means something only if it meets both kinds.
  EXPECT_GT(proved, 2000);
  EXPECT_EQ(mixed, 500);
}

}  // namespace
}  // namespace castiron::test
