// The walk over a model's graph, its cuts, and its errors.
#include <gmock/gmock.h>

#include "base/files.h"
#include "base/system.h"
#include "frontends/model_file.h"
#include "frontends/onnx/operators.h"
#include "frontends/pytorch/operators.h"
#include "frontends/tensorflow/operators.h"

namespace castiron::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Graphs = ModelFile;

std::vector<std::string> input_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const ValueId input : graph.inputs) names.push_back(graph.values[input].name);
  return names;
}

TEST_F(Graphs, ALongChainMayBeStoredBackwards) {
  constexpr int kLength = 30001;
  input("v0", {"1"});
  for (int i = kLength; i > 0; --i)
    node("Neg", {"v" + std::to_string(i - 1)}, {"v" + std::to_string(i)}).set_name("same");
  output("v" + std::to_string(kLength));
  EXPECT_THAT(run({{2}}), ElementsAre(-2));
}

TEST_F(Graphs, BrokenWiringIsNamed) {
  node("Neg", {"b"}, {"a"}).set_name("first");
  output("a");
  EXPECT_TRUE(refuses({"Neg node 'first'", "'b' is no input"}));
  node("Abs", {"a"}, {"b"});
  EXPECT_TRUE(refuses({"cycle", "'first'"}));
  node("Exp", {"a"}, {"b"});
  EXPECT_TRUE(refuses({"'b' is produced twice", "Abs", "Exp"}));
}

TEST_F(Graphs, AnErrorNamesItsNode) {
  input("x", {"2", "3"});
  node("MatMul", {"x", "x"}, {"y"}).set_name("head/product");
  output("y");
  EXPECT_TRUE(refuses({"MatMul node 'head/product': ", "[2, 3]"}));
}

TEST_F(Graphs, AllUnsupportedOperatorsAreListedUnlessCutOff) {
  input("x", {"2"});
  node("Neg", {"x"}, {"a"});
  node("Twist", {"a"}, {"b"}).set_domain("acme");
  node("Twist", {"b"}, {"c"}).set_domain("acme");
  node("StringSplit", {"c"}, {"y"});
  output("y");
  EXPECT_TRUE(refuses(
      {"acme::Twist (node 'b' and 1 more)", "StringSplit (node 'y'): works on strings", "options.plugins"}));
  options_.outputs = {"a"};
  EXPECT_THAT(run({{1, 2}}), ElementsAre(-1, -2));
}

TEST_F(Graphs, CustomOperatorsGetTheirOperandsAndAttributes) {
  input("x", {"2"});
  onnx::pb::Node& custom = node("Relu", {"x"}, {"y"});
  custom.set_domain("acme");
  set_integer(custom, "factor", 3);
  output("y");
  options_.custom_operators = {
      [](const std::string& domain, const std::string&) { return domain == "acme"; },
      [](Builder&, const CustomNode& given) {
        return std::vector{given.inputs.at(0) * to_doubles(given.attributes.at(0).second)[0]};
      }};
  EXPECT_THAT(run({{-1, 2}}), ElementsAre(-3, 6));
}

TEST_F(Graphs, AFunctionCannotCallItself) {
  node("Again", {}, {"y"}).set_domain("my");
  output("y");
  onnx::pb::Function& function = *model_.add_functions();
  function.set_name("Again");
  function.set_domain("my");
  function.add_outputs("y");
  *function.add_nodes() = model_.graph().nodes(0);
  EXPECT_TRUE(refuses({"'Again' calls itself"}));
}

TEST_F(Graphs, CutsKeepOnlyTheInputsThatAreNeeded) {
  for (const char* name : {"w", "x", "other", "unused"}) input(name, {"2"});
  floats("w", {1, 2});
  node("Mul", {"x", "w"}, {"a"}).set_name("scale");
  node("Add", {"a", "other"}, {"y"});
  output("y");
  EXPECT_THAT(input_names(import()), ElementsAre("x", "other", "unused", "w"));
  options_.inputs = {"w"};
  EXPECT_THAT(input_names(import()), ElementsAre("w", "x", "other"));
  options_.inputs = {"a"};
  EXPECT_THAT(input_names(import()), ElementsAre("other", "a"));
  EXPECT_THAT(run({{1, 2}, {10, 20}}), ElementsAre(11, 22));
  options_.inputs = {"scale"};
  EXPECT_TRUE(refuses({"options.inputs 'scale' names a node", "'a'"}));
  options_.inputs = {"nothing"};
  EXPECT_TRUE(refuses({"options.inputs 'nothing' names no tensor"}));
}

TEST_F(Graphs, ANewerOpsetGetsAWarning) {
  model_.mutable_opsets(0)->set_version(onnx::kNewestOpset + 1);
  input("x", {"1"});
  output("x");
  std::string notes;
  options_.on_note = [&](const std::string& note) { notes += note; };
  EXPECT_THAT(run({{4}}), ElementsAre(4));
  EXPECT_THAT(notes, HasSubstr("warning: the model uses opset"));
}

TEST_F(Graphs, OpsetSixAlignsOperandsWithAnAxis) {
  model_.mutable_opsets(0)->set_version(6);
  input("x", {"4"});
  integers("square", {2, 2});
  floats("w", {10, 20});
  node("Reshape", {"x", "square"}, {"a"});
  onnx::pb::Node& add = node("Add", {"a", "w"}, {"y"});
  set_integer(add, "broadcast", 1);
  set_integer(add, "axis", 0);
  output("y");
  EXPECT_THAT(run({{1, 2, 3, 4}}), ElementsAre(11, 12, 23, 24));
}

void expect_current(const std::string& name, const std::string& text) {
  const std::filesystem::path page = std::filesystem::path(CASTIRON_OPERATORS_PAGE).replace_filename(name);
  if (environment("CASTIRON_UPDATE_DOCS")) {
    AtomicFile file(page);
    file.write(text);
    file.commit();
  }
  EXPECT_EQ(MappedFile::open(page, "page")->text(), text) << "run this test with CASTIRON_UPDATE_DOCS=1";
}

TEST(OperatorsPage, IsCurrent) {
  expect_current("operators.md", onnx::operators_page());
  expect_current("pytorch-operators.md", pytorch::operators_page());
  expect_current("tensorflow-operators.md", tensorflow::operators_page());
}

}  // namespace
}  // namespace castiron::test
