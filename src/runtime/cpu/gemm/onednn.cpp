#include "runtime/cpu/gemm/onednn.h"

#include <array>

namespace castiron::cpu {
namespace {

using Object = TacticLibrary::Object;
using Dims = std::array<int64_t, 12>;

enum : int { kAnyLayout = 1, kChannelsLast = 22 };
enum : int { kSourceLayout = 129, kWeightsLayout = 131, kResultLayout = 133, kScratchLayout = 136 };
enum : int { kSource = 1, kResult = 17, kWeights = 33, kScratch = 80 };

const TacticLibrary& api() {
  static const TacticLibrary kLibrary("libdnnl.so.3");
  return kLibrary;
}

void* engine() {
  static void* const kEngine =
      api().create("dnnl_engine_create", "dnnl_engine_destroy", 1, size_t{0}).release();
  return kEngine;
}

// Castiron's pool divides the work, so OpenMP must not. Its count belongs to the thread, which may be the
// user's.
class OneThread {
 public:
  OneThread() : before_(get()) { set(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { set(before_); }

 private:
  static void set(int count) {
    static const auto kSet = api().find<void(int)>("omp_set_num_threads");
    if (kSet != nullptr) kSet(count);
  }

  static int get() {
    static const auto kGet = api().find<int()>("omp_get_max_threads");
    return kGet != nullptr ? kGet() : 1;
  }

  int before_;
};

Object layout_of(Dims extents, DType dtype, int order) {
  return api().create("dnnl_memory_desc_create_with_tag", "dnnl_memory_desc_destroy", 4, extents.data(),
                      dtype == DType::kBF16 ? 2 : 3, order);
}

void* query(const Object& description, int what) {
  static const auto kQuery = api().get<void*(void*, int, int)>("dnnl_primitive_desc_query_md");
  return kQuery(description.get(), what, 0);
}

size_t bytes_of(void* layout) { return api().get<size_t(void*)>("dnnl_memory_desc_get_size")(layout); }

Object code_for(const Object& description) {
  return api().create("dnnl_primitive_create", "dnnl_primitive_destroy", description.get());
}

struct Argument {
  int role;
  void* layout;
  const void* data;
};

void execute(const Object& code, std::initializer_list<Argument> arguments) {
  std::vector<Object> memories;
  std::vector<std::pair<int, void*>> bound;
  for (const Argument& each : arguments) {
    memories.push_back(
        api().create("dnnl_memory_create", "dnnl_memory_destroy", each.layout, engine(), each.data));
    bound.emplace_back(each.role, memories.back().get());
  }
  const Object stream = api().create("dnnl_stream_create", "dnnl_stream_destroy", engine(), 1U);
  api().call("dnnl_primitive_execute", code.get(), stream.get(), static_cast<int>(bound.size()),
             bound.data());
}

}  // namespace

bool has_onednn(std::string& why_not) { return api().is_open(why_not); }

OneDnnConv::OneDnnConv(Tensor weights, const format::Window& down, const format::Window& across)
    : weights_(std::move(weights)), down_(down), across_(across) {
  if (std::string why_not; !has_onednn(why_not))
    fail_invalid(
        "the plan calls onednn, which cannot be loaded: {}; install it, or build the plan without --tactics",
        why_not);
}

std::shared_ptr<const OneDnnConv::Primitive> OneDnnConv::primitive(Extent image) const {
  constexpr size_t kMostKept = 64;
  const std::scoped_lock lock(mutex_);
  if (const auto found = primitives_.find({image.rows, image.columns}); found != primitives_.end())
    return found->second;
  const OneThread alone;
  const auto outputs = [](int64_t extent, const format::Window& window) {
    return (extent - 1 - (window.size() - 1) * window.dilation()) / window.stride() + 1;
  };
  const int64_t filters = weights_.shape()[1];
  const int64_t channels = weights_.shape()[4];
  const Object source = layout_of({1, channels, image.rows, image.columns}, weights_.dtype(), kChannelsLast);
  const Object weights =
      layout_of({filters, channels, down_.size(), across_.size()}, weights_.dtype(), kAnyLayout);
  const Object result = layout_of({1, filters, outputs(image.rows, down_), outputs(image.columns, across_)},
                                  DType::kF32, kChannelsLast);
  const Object attributes = api().create("dnnl_primitive_attr_create", "dnnl_primitive_attr_destroy");
  constexpr int kOwnScratch = 1;
  constexpr int kInference = 96;
  constexpr int kDirect = 1;
  api().call("dnnl_primitive_attr_set_scratchpad_mode", attributes.get(), kOwnScratch);
  const Dims strides{down_.stride(), across_.stride()};
  const Dims gaps{down_.dilation() - 1, across_.dilation() - 1};
  const Dims padding{};
  Object description = api().create(
      "dnnl_convolution_forward_primitive_desc_create", "dnnl_primitive_desc_destroy", engine(), kInference,
      kDirect, source.get(), weights.get(), static_cast<void*>(nullptr), result.get(), strides.data(),
      gaps.data(), padding.data(), padding.data(), attributes.get());
  Object code = code_for(description);
  const std::vector<Tensor>& packed = weights_as(query(description, kWeightsLayout));
  const size_t scratch_bytes = bytes_of(query(description, kScratchLayout));
  if (primitives_.size() == kMostKept) primitives_.clear();
  return primitives_[{image.rows, image.columns}] = std::make_shared<const Primitive>(
             Primitive{std::move(description), std::move(code), &packed, scratch_bytes});
}

const std::vector<Tensor>& OneDnnConv::weights_as(void* layout) const {
  for (const auto& [known, blocks] : packed_) {
    if (api().get<int(void*, void*)>("dnnl_memory_desc_equal")(known.get(), layout) != 0) return blocks;
  }
  const std::vector<int64_t>& shape = weights_.shape();
  const Object plain = layout_of({shape[1], shape[4], shape[2], shape[3]}, weights_.dtype(), kChannelsLast);
  const Object reorder =
      code_for(api().create("dnnl_reorder_primitive_desc_create", "dnnl_primitive_desc_destroy", plain.get(),
                            engine(), layout, engine(), static_cast<void*>(nullptr)));
  std::vector<Tensor> blocks;
  for (int64_t block = 0; block < shape[0]; ++block) {
    blocks.emplace_back(DType::kU8, std::vector{static_cast<int64_t>(bytes_of(layout))});
    execute(reorder, {{kSource, plain.get(), weights_.data() + weights_.byte_size() / shape[0] * block},
                      {kResult, layout, blocks.back().data()}});
  }
  return packed_
      .emplace_back(api().create("dnnl_memory_desc_clone", "dnnl_memory_desc_destroy", layout),
                    std::move(blocks))
      .second;
}

bool OneDnnConv::run(const Primitive& primitive, const void* image, int64_t block, float* accumulators,
                     void* scratch) try {
  const OneThread alone;
  const Object& description = primitive.description;
  execute(primitive.code, {{kSource, query(description, kSourceLayout), image},
                           {kWeights, query(description, kWeightsLayout), (*primitive.weights)[block].data()},
                           {kResult, query(description, kResultLayout), accumulators},
                           {kScratch, query(description, kScratchLayout), scratch}});
  return true;
} catch (const std::exception&) {
  return false;
}

}  // namespace castiron::cpu
