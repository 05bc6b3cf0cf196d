// Scaling, selecting and encoding the features of ai.onnx.ml, which lie along the last axis.
#include <cmath>

#include "base/error.h"
#include "base/numeric.h"
#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/lookup.h"
#include "frontends/lowerings/shapes.h"
#include "frontends/onnx/operators.h"

namespace castiron::onnx {
namespace {

void require_numbers(const Call& call, std::initializer_list<std::string_view> attributes) {
  for (const std::string_view name : attributes) {
    if (!call.texts(name).empty())
      fail_unsupported("its {} are not supported; encode them before the model", name);
  }
}

Val array_feature_extractor(const Call& call) {
  const Val x = call[0].rank() == 1 ? unsqueeze(call[0], 0) : call[0];
  return gather(x, {flatten(call[1])}, -1, false);
}

// Each input is cut or padded to its stated width.
Val feature_vectorizer(const Call& call) {
  const std::vector<int64_t> widths = call.integers("inputdimensions");
  std::vector<Val> parts = call.tensors();
  if (widths.size() != parts.size())
    fail_invalid("it has {} inputdimensions for {} inputs", widths.size(), parts.size());
  for (int i = 0; i < count_of(parts); ++i) {
    const Val rows = parts[i].rank() < 2 ? along(parts[i], 1, 2) : merge_axes(parts[i], 1, parts[i].rank());
    parts[i] = pad_axis(cast(rows, DType::kF32), 1, 0, widths[i] - rows.dim(1));
  }
  return concat(parts, 1);
}

Val imputer(const Call& call) {
  const Val x = call[0];
  if (!is_float(x.dtype())) {
    const Val missing = call.builder().dim_value(call.integer("replaced_value_int64", 0), x.dtype());
    return select(equal(x, missing), call.vector("imputed_value_int64s", x.dtype()), x);
  }
  const double missing = call.real("replaced_value_float", 0);
  return select(std::isnan(missing) ? map(Fn::kIsNan, x) : equal(x, missing),
                call.vector("imputed_value_floats", x.dtype()), x);
}

Val label_encoder(const Call& call) {
  require_numbers(call, {"keys_strings", "values_strings", "classes_strings"});
  const auto list = [&](const std::string& name) {
    if (call.has(name + "_tensor")) return call.constant(name + "_tensor").tensor;
    return call.has(name + "_floats") ? call.vector(name + "_floats", DType::kF32)
                                      : call.vector(name + "_int64s", DType::kI64);
  };
  const Val values = list("values");
  const Val fallback = call.has("default_tensor") ? reshape(call.constant("default_tensor").tensor, {})
                       : is_float(values.dtype())
                           ? scalar_like(values, call.real("default_float", -0.0))
                           : call.builder().dim_value(call.integer("default_int64", -1), values.dtype());
  return look_up(call[0], list("keys"), values, fallback);
}

Val one_hot_encoder(const Call& call) {
  require_numbers(call, {"cats_strings"});
  const Val hits = equal(unsqueeze(cast(call[0], DType::kI64), -1), call.vector("cats_int64s", DType::kI64));
  if (!call.flag("zeros", true)) {
    const Val known = reduce(Fn::kMin, flatten(reduce(Fn::kMax, hits, {hits.rank() - 1})), {0});
    const Dim all_known =
        call.builder().read_dims(cast(known, DType::kI64), {.name = "the outcome of a check", .max = 1})[0];
    call.builder().require(all_known, "a value is none of its categories");
  }
  return cast(hits, DType::kF32);
}

// A row whose norm is 0 stays as it is.
Val normalizer(const Call& call) {
  const Val x = cast(call[0], DType::kF32);
  const std::vector<int> last{normalize_axis(-1, x.rank())};
  const int p = call.choice("norm", {"MAX", "L1", "L2"});
  const Val norm = p == 0 ? reduce(Fn::kMax, x, last) : lp_norm(x, last, p);
  return x / select(equal(norm, 0), 1, norm);
}

Val scaler(const Call& call) {
  const Val x = widened(call[0]);
  const Val centered = x - call.vector("offset", x.dtype());
  return cast(centered * call.vector("scale", x.dtype()), DType::kF32);
}

Val zip_map(const Call& call) {
  call.texts("classlabels_strings");
  call.integers("classlabels_int64s");
  call.note("its maps are given as one tensor, with a column for each class in the order of their labels");
  return call[0];
}

}  // namespace

Operators ml_feature_operators() {
  constexpr std::string_view kNoStrings = "Numbers only.";
  return {
      {"ArrayFeatureExtractor", array_feature_extractor},
      {"Binarizer",
       [](const Call& c) { return cast(less(c.real("threshold", 0), widened(c[0])), c[0].dtype()); }},
      {"FeatureVectorizer", feature_vectorizer},
      {"Imputer", imputer},
      {"LabelEncoder", label_encoder, kNoStrings},
      {"Normalizer", normalizer},
      {"OneHotEncoder", one_hot_encoder, kNoStrings},
      {"Scaler", scaler},
      {"ZipMap", zip_map, "Gives its tensor in place of the maps, and `build` says so."},
  };
}

}  // namespace castiron::onnx
