#include "frontends/tvm/params.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"
#include "base/tensor_ops.h"
#include "base/text.h"

namespace castiron::tvm {
namespace {

constexpr uint64_t kFileMagic = 0xF7E58D4F05049CB7;
constexpr uint64_t kTensorMagic = 0xDD5E40F096B4A13F;

struct TensorHeader {
  uint64_t magic, reserved;
  int32_t device_type, device_id;
  uint32_t rank;
  uint8_t type_code, bits;
  uint16_t lanes;
};

DType dtype_of(const TensorHeader& header) {
  // DLPack's type codes. Older releases store a bool as one unsigned bit in a byte.
  static constexpr std::array<std::string_view, 7> kKinds = {"int",    "uint", "float", "",
                                                             "bfloat", "",     "bool"};
  const std::string_view kind = header.type_code < kKinds.size() ? kKinds[header.type_code] : "";
  const std::string name =
      kind == "bool" || header.bits == 1 ? "bool" : fmt::format("{}{}", kind, header.bits);
  for (int i = 0; i < kDTypeCount && header.lanes == 1; ++i) {
    if (name == name_of(static_cast<DType>(i))) return static_cast<DType>(i);
  }
  fail_unsupported("its type (code {}, {} bits, {} lanes) is not supported", header.type_code, header.bits,
                   header.lanes);
}

class ParamsReader {
 public:
  explicit ParamsReader(const MappedFile& file) : file_(file), rest_(file.bytes()) {}

  std::map<std::string, Tensor> read() {
    if (next<uint64_t>() != kFileMagic)
      fail_invalid("it is not in TVM's format; write it with tvm.runtime.save_param_dict_to_file");
    next<uint64_t>();
    std::vector<std::string> names;
    for (auto count = next<uint64_t>(); count > 0; --count) {
      const std::span<const std::byte> name = take(next<uint64_t>());
      names.emplace_back(reinterpret_cast<const char*>(name.data()), name.size());
    }
    if (next<uint64_t>() != names.size()) fail_invalid("it does not have a tensor for each name");
    std::map<std::string, Tensor> tensors;
    for (const std::string& name : names) {
      try {
        tensors[name] = next_tensor();
      } catch (const Error& error) {
        throw Error(error.kind(), fmt::format("tensor '{}': {}", name, error.what()));
      }
    }
    return tensors;
  }

 private:
  std::span<const std::byte> take(uint64_t count) {
    if (count > rest_.size()) fail_invalid("the file ends too early; export or copy it again");
    return std::exchange(rest_, rest_.subspan(count)).first(count);
  }

  template <class T>
  T next() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  Tensor next_tensor() {
    const auto header = next<TensorHeader>();
    if (header.magic != kTensorMagic) fail_invalid("its header is damaged; export or copy the file again");
    const DType dtype = dtype_of(header);
    std::vector<int64_t> shape;
    while (shape.size() < header.rank) shape.push_back(next<int64_t>());
    const auto size = next<uint64_t>();
    if (size != element_count(shape) * size_of(dtype))
      fail_invalid("its {} bytes do not match {} of shape {}", size, name_of(dtype), shape_text(shape));
    const std::span<const std::byte> bytes = take(size);
    // The format does not align elements, so they cannot be used in place.
    Tensor tensor(dtype, std::move(shape));
    std::ranges::copy(bytes, tensor.data());
    file_.release(bytes);
    return tensor;
  }

  const MappedFile& file_;
  std::span<const std::byte> rest_;
};

}  // namespace

std::map<std::string, Tensor> read_params(const std::filesystem::path& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path, "params file");
  reject_placeholder_file(*file, path, "params file");
  try {
    return ParamsReader(*file).read();
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("the params file '{}': {}", path.string(), error.what()));
  }
}

}  // namespace castiron::tvm
