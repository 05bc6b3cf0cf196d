// Model files and their weights.
#include <gmock/gmock.h>

#include <cmath>

#include "frontends/model_file.h"
#include "ir/evaluate.h"

namespace castiron::test {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;

class Files : public ModelFile {
 protected:
  testing::AssertionResult refuses_content(const std::string& content, const Strings& parts) {
    return is_refused([&] { import_model(write("net.onnx", content), {}); }, parts);
  }

  // Gives the bytes that the weights file must hold.
  std::string add_external_weights(const std::string& location, int offset) {
    onnx::pb::Tensor& tensor = floats("w", {1, 2});
    std::string content = std::string(offset, '-') + tensor.raw();
    tensor.clear_raw();
    tensor.set_is_external(true);
    for (const auto& [key, value] : {std::pair("location", location), {"offset", std::to_string(offset)}}) {
      onnx::pb::Tensor::Entry& entry = *tensor.add_external();
      entry.set_key(key);
      entry.set_value(value);
    }
    output("w");
    return content;
  }

  std::vector<double> decode(int element_type, int count, const std::string& bytes) {
    model_.clear_graph();
    onnx::pb::Tensor& tensor = floats("w", std::vector<float>(count));
    tensor.set_element_type(element_type);
    tensor.set_raw(bytes);
    onnx::pb::Node& cast = node("Cast", {"w"}, {"y"});
    set_integer(cast, "to", 1);
    output("y");
    return run({});
  }
};

TEST_F(Files, OtherKindsOfFileGetTheirRemedy) {
  EXPECT_TRUE(is_refused([&] { import_model(folder_ / "none.onnx", {}); }, {"none.onnx", "No such file"}));
  EXPECT_TRUE(refuses_content("", {"net.onnx", "is empty"}));
  EXPECT_TRUE(refuses_content("version https://git-lfs.github.com/spec/v1\n", {"git lfs pull"}));
  EXPECT_TRUE(refuses_content("CASTIRON\1", {"is a plan"}));
  EXPECT_TRUE(refuses_content("PK\3\4....", {"zip archive", "damaged"}));
  EXPECT_TRUE(refuses_content("\x89HDF\r\n", {"HDF5", ".export(FOLDER)"}));
  EXPECT_TRUE(refuses_content("\x08\x10\0\0\0\0\0\0{\"weight\":"s, {"safetensors"}));
  EXPECT_TRUE(refuses_content("\n<!DOCTYPE html>", {"web page", "download"}));
  EXPECT_TRUE(refuses_content("some words", {"net.onnx", "not an ONNX model"}));
}

TEST_F(Files, EveryTruncationIsRefused) {
  input("x", {"2"});
  floats("w", {1, 2});
  node("Add", {"x", "w"}, {"y"});
  output("y");
  const std::string whole = model_.SerializeAsString();
  for (size_t size = 2; size < whole.size(); ++size)
    EXPECT_TRUE(refuses_content(whole.substr(0, size), {"truncated"})) << size;
}

TEST_F(Files, WeightsMustFillTheirShape) {
  floats("w", {1, 2}).set_shape(0, 3);
  output("w");
  EXPECT_TRUE(refuses({"'w'", "8 bytes", "needs 12"}));
}

TEST_F(Files, ExternalWeightsMayBeUnaligned) {
  for (const int offset : {0, 3, 4096}) {
    model_.clear_graph();
    write("data/w.bin", add_external_weights("data/w.bin", offset));
    EXPECT_THAT(run({}), ElementsAre(1, 2));
  }
}

TEST_F(Files, ExternalWeightsMustBeThereAndWhole) {
  const std::string content = add_external_weights("w.bin", 4);
  EXPECT_TRUE(refuses({"w.bin", "missing"}));
  write("w.bin", content.substr(1));
  EXPECT_TRUE(refuses({"w.bin", "truncated"}));
}

TEST_F(Files, ExternalWeightsStayInTheModelsFolder) {
  const std::filesystem::path outside = write("w.bin", std::string(8, '\0'));
  std::filesystem::create_directory(folder_ / "inner");
  std::filesystem::create_symlink(outside, folder_ / "inner/link.bin");
  for (const std::string& location : {"../w.bin"s, outside.string(), "link.bin"s}) {
    model_.clear_graph();
    add_external_weights(location, 0);
    const std::filesystem::path path = write("inner/model.onnx", model_.SerializeAsString());
    EXPECT_TRUE(is_refused([&] { import_model(path, {}); }, {location, "outside the model's folder"}));
  }
}

TEST_F(Files, ADownloadCacheLinksBothFilesToBlobs) {
  const std::filesystem::path weights = write("blobs/b", add_external_weights("w.bin", 0));
  std::filesystem::create_directory(folder_ / "snapshot");
  std::filesystem::create_symlink(weights, folder_ / "snapshot/w.bin");
  std::filesystem::create_symlink(write("blobs/a", model_.SerializeAsString()),
                                  folder_ / "snapshot/model.onnx");
  EXPECT_THAT(to_doubles(evaluate(import_model(folder_ / "snapshot/model.onnx", {}), {})[0]),
              ElementsAre(1, 2));
}

TEST_F(Files, NarrowWeightsAreDecoded) {
  EXPECT_THAT(decode(22, 3, "\x8f\x07"), ElementsAre(-1, -8, 7));
  EXPECT_THAT(decode(25, 4, "\xe4"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(decode(23, 2, "\xf1"), ElementsAre(0.5, -6));
  EXPECT_THAT(decode(17, 3, "\x7e\x81\x7f"), ElementsAre(448, -0x1p-9, testing::IsNan()));
  EXPECT_THAT(decode(19, 2, "\x7b\xfc"), ElementsAre(57344, -INFINITY));
  EXPECT_THAT(decode(24, 2, "\x7f\x82"), ElementsAre(1, 8));
}

TEST_F(Files, SparseWeightsAreFilledIn) {
  floats("w", {5, 6});
  integers("places", {3, 0});
  onnx::pb::SparseTensor& sparse = *model_.mutable_graph()->add_sparse_initializers();
  sparse.set_allocated_indices(model_.mutable_graph()->mutable_initializers()->ReleaseLast());
  sparse.set_allocated_values(model_.mutable_graph()->mutable_initializers()->ReleaseLast());
  sparse.add_shape(4);
  output("w");
  EXPECT_THAT(run({}), ElementsAre(6, 0, 0, 5));
}

}  // namespace
}  // namespace castiron::test
