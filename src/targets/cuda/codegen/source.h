#pragma once

#include <map>
#include <string>
#include <vector>

#include "targets/cuda/cuda_target.h"
#include "targets/cuda/launch.h"

namespace castiron::cuda {

/// The driver keeps this much of an SM's shared memory for each block.
constexpr int kReservedSharedBytes = 1024;

/// The name of a type in kernels/common.cuh.
std::string_view type_name(DType dtype);

/// A C++ expression of the value's register type, with exactly its bits.
std::string literal_text(const Tensor& value);

/// The parts of a kernel that its family writes.
struct KernelText {
  std::string entry;
  std::vector<std::string> headers;
  std::string definitions;
  std::string body;
  Dim blocks;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  int blocks_per_sm = 1;
};

/// Collects the parameters of one kernel while its text is written. Only numbers and names of our own go into
/// the text, never anything from the model.
class KernelSource {
 public:
  /// With `shares_sizes`, constant sizes are parameters too, so that layers of different sizes share one
  /// cubin.
  KernelSource(const Region& region, const TargetOptions& target, bool shares_sizes = false);

  const Region& region() const { return region_; }
  bool checks_overflow() const { return target_.overflow_check; }

  /// Each of these gives an expression, and adds the parameters that it needs.
  std::string operand(int index);
  std::string constant(const Tensor& tensor);
  /// An array of `count` elements, or without a type, of Index.
  std::string scratch(const Dim& count, std::optional<DType> dtype = std::nullopt);
  std::string tensor_map(int operand, TensorMap map);
  /// A formula without loop variables, as an Index.
  std::string size(const Dim& dim);
  std::string sizes(const Shape& dims);
  /// Any formula, as an Index or, if `wide`, an i64.
  std::string formula(const Dim& dim, bool wide = false);
  /// The address and the value with which the region's message number `message` is reported.
  std::pair<std::string, std::string> error_report(int message);

  /// Names a loop variable. `scaled`, if given, names `factor` times it.
  void bind(const Dim& variable, std::string name, std::string scaled = "", int factor = 1);

  /// Adds a launch that ends before the others begin, so that they may treat its results as constants.
  /// It has the parameters that there are so far.
  void run_first(const KernelText& text) { first_ = launch_of(text); }

  /// The definitions may derive from `Parameters`, a struct of all but the tensor maps, and the body may make
  /// one from the macro PARAMETERS.
  Kernel finish(const KernelText& text) { return finish_all({text}); }
  /// For launches that run in order, with the same parameters.
  Kernel finish_all(const std::vector<KernelText>& texts);

 private:
  struct Parameter {
    std::string type, name;
    Argument argument;
  };
  struct Variable {
    std::string name, scaled;
    int factor;
  };

  Launch launch_of(const KernelText& text) const;
  std::string add_parameter(std::string type, Argument argument);
  int add_buffer(Kernel::Buffer buffer);
  int buffer_of(int operand);
  std::string number(const Dim& dim, bool wide);
  std::string atom_text(const Atom& atom, bool wide);

  const Region& region_;
  const TargetOptions& target_;
  bool shares_sizes_;
  bool wide_ = false;
  std::vector<Parameter> parameters_;
  std::vector<Kernel::Buffer> buffers_;
  std::map<int, std::string> operands_;
  std::map<std::pair<uint64_t, bool>, std::string> numbers_;
  std::map<int, Variable> variables_;
  std::string error_slot_, error_code_;
  std::optional<Launch> first_;
};

}  // namespace castiron::cuda
