#include "support/random_graph.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/numeric.h"
#include "ir/evaluate.h"
#include "support/data.h"

namespace castiron::test {
namespace {

constexpr int64_t kMostElements = 3000;
constexpr int64_t kLargestSymbol = 5;
constexpr int kHighestRank = 5;

// A value, and whether every implementation gives it the same bits.
struct Item {
  Val value;
  bool exact = true;
};

// Each step takes a value and gives a new one, or nothing if it does not apply. Arguments that draw random
// numbers are named first or braced, because compilers evaluate a call's arguments in different orders.
class Generator {
 public:
  explicit Generator(unsigned seed) : engine_(seed) {
    for (int i = 0; i < 2 && seed % 3 != 0; ++i)
      symbols_.push_back(new_symbol(builder_, i == 0 ? "m" : "n", 1, kLargestSymbol, 3));
    Shape first = random_shape();
    first.resize(std::min<size_t>(first.size(), 2));
    first.insert(first.begin(), symbols_.begin(), symbols_.end());
    pool_.push_back({input(DType::kF32, first)});
    const DType other = pick({DType::kF32, DType::kF16, DType::kF64, DType::kI64, DType::kI32, DType::kU8,
                              DType::kI8, DType::kBool});
    pool_.push_back({input(other, random_shape())});
  }

  RandomGraph generate(int steps) {
    using G = Generator;
    constexpr std::array kSteps{
        &G::reshaped, &G::reshaped, &G::transposed, &G::transposed, &G::sliced,  &G::sliced,  &G::repeated,
        &G::windowed, &G::padded,   &G::joined,     &G::gathered,   &G::counted, &G::updated, &G::unary,
        &G::binary,   &G::binary,   &G::scaled,     &G::scaled,     &G::chosen,  &G::recast,  &G::reduced,
        &G::scanned,  &G::sorted,   &G::multiplied, &G::convolved,  &G::normed,  &G::attended};
    for (int attempt = 0; attempt < 10 * steps && count_of(pool_) < steps + 2; ++attempt) {
      const Item x = below(3) != 0 ? pool_.back() : pool_[below(count_of(pool_))];
      const Item y = (this->*kSteps[below(count_of(kSteps))])(x);
      if (y.value && y.value.rank() <= kHighestRank && product(y.value.shape()).range().max <= kMostElements)
        pool_.push_back(y);
    }
    for (int i = count_of(pool_) - 1; i >= 0; i -= 2 + below(6))
      builder_.add_output("y" + std::to_string(i), pool_[i].value);
    RandomGraph result{builder_.finish()};
    for (int run = 0; run < 3; ++run) result.feeds.push_back(feed(result.graph));
    return result;
  }

 private:
  int below(int64_t end) { return static_cast<int>(engine_() % end); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(count_of(choices))];
  }

  Dim random_extent() {
    return !symbols_.empty() && below(3) == 0 ? symbols_[below(2)] : Dim(pick({1, 2, 3, 4, 6, 8}));
  }

  Shape random_shape() {
    Shape shape(1 + below(3));
    for (Dim& extent : shape) extent = random_extent();
    return shape;
  }

  Tensor data(DType dtype, std::vector<int64_t> shape) {
    return random_tensor(dtype, std::move(shape), engine_(), is_float(dtype) ? 1 : 9);
  }

  Val input(DType dtype, Shape shape) {
    return builder_.input("x" + std::to_string(builder_.graph().inputs.size()), {dtype, std::move(shape)});
  }

  std::vector<Tensor> feed(const Graph& graph) {
    SymbolValues values;
    for (const Dim& symbol : symbols_) values.bind(symbol, 1 + below(kLargestSymbol));
    std::vector<Tensor> tensors;
    for (const ValueId id : graph.inputs)
      tensors.push_back(data(graph.type(id).dtype, values(graph.type(id).shape)));
    return tensors;
  }

  // A constant that broadcasts to `like`.
  Val constant_for(Val like) {
    std::vector<int64_t> shape(like.rank(), 1);
    for (int axis = 0; axis < like.rank(); ++axis) {
      if (like.dim(axis).is_constant() && below(3) == 0) shape[axis] = like.dim(axis).value();
    }
    return builder_.constant(data(like.dtype(), shape));
  }

  // A value of the type of `like`: an earlier one, a new input or a constant.
  Item partner(Val like) {
    for (int attempt = 0; attempt < 6; ++attempt) {
      const Item other = pool_[below(count_of(pool_))];
      if (other.value != like && other.value.type() == like.type()) return other;
    }
    Shape shape = like.shape();
    for (Dim& extent : shape) {
      if ((!extent.is_constant() && extent.symbol() == nullptr) || below(3) == 0) extent = 1;
    }
    return {broadcast_to(below(2) == 0 ? input(like.dtype(), shape) : constant_for(like), like.shape())};
  }

  // An axis of at least `least` elements, or -1.
  int axis_of(Val x, int64_t least = 0) {
    const int axis = x.rank() == 0 ? -1 : below(x.rank());
    return axis >= 0 && x.dim(axis).range().min >= least ? axis : -1;
  }

  // `x` in a type that arithmetic may be done in. Rounded floats are squashed, so that errors do not grow.
  Val number(const Item& x) {
    if (x.value.dtype() == DType::kBool) return cast(x.value, DType::kI32);
    if (!is_float(x.value.dtype())) return x.value;
    return x.exact ? cast(x.value, register_type(x.value.dtype())) : map(Fn::kTanh, x.value);
  }
  Val real(const Item& x) {
    return is_float(x.value.dtype()) ? cast(number(x), DType::kF32)
                                     : map(Fn::kTanh, cast(x.value, DType::kF32));
  }
  static Item computed(Val x) { return {x, !is_float(x.dtype())}; }

  Item reshaped(const Item& x) {
    Shape shape = x.value.shape();
    for (int edit = below(3); edit >= 0; --edit) {
      const int axis = below(count_of(shape) + 1);
      const int factor = pick({1, 2, 2, 3});
      if (axis + 1 < count_of(shape) && below(2) == 0) {
        shape[axis] = shape[axis] * shape[axis + 1];
        shape.erase(shape.begin() + axis + 1);
      } else if (axis < count_of(shape) && surely_multiple(shape[axis], factor)) {
        shape[axis] = floor_div(shape[axis], factor);
        shape.insert(shape.begin() + axis + below(2), factor);
      }
    }
    return {reshape(x.value, shape), x.exact};
  }

  Item transposed(const Item& x) {
    std::vector<int> permutation = axis_range(0, x.value.rank());
    for (int i = 1; i < count_of(permutation); ++i) std::swap(permutation[i], permutation[below(i + 1)]);
    return {transpose(x.value, permutation), x.exact};
  }

  Item sliced(const Item& x) {
    const int axis = axis_of(x.value, 1);
    if (axis < 0) return {};
    const Dim extent = x.value.dim(axis);
    const int start = below(extent.range().min + (below(8) == 0 ? 1 : 0));
    const int step = pick({1, 1, 1, 2, -1, -2});
    Dim count = ceil_div(extent - start, Dim(std::abs(step)));
    if (count.range().min > 0 && below(2) == 0) count = 1 + below(count.range().min);
    return {slice(x.value, axis, step > 0 ? Dim(start) : extent - 1 - start, count, step), x.exact};
  }

  Item repeated(const Item& x) {
    const Val wider = below(2) == 0 ? unsqueeze(x.value, below(x.value.rank() + 1)) : x.value;
    Shape shape = wider.shape();
    for (Dim& extent : shape) extent = extent == 1 ? random_extent() : extent;
    return {broadcast_to(wider, shape), x.exact};
  }

  Item windowed(const Item& x) {
    const int axis = axis_of(x.value, 3);
    return axis < 0 ? Item() : Item{window(x.value, {{axis, 2, 1 + below(2), 1 + below(2)}}), x.exact};
  }

  Item padded(const Item& x) {
    Shape before;
    Shape after;
    for (const Dim& extent : x.value.shape()) {
      before.emplace_back(extent.range().min > 1 ? pick({0, 0, 1, -1}) : pick({0, 0, 1}));
      after.emplace_back(pick({0, 0, 0, 2}));
    }
    return {pad(x.value, before, after, scalar_like(x.value, pick({0, 0, 1}))), x.exact};
  }

  Item joined(const Item& x) {
    const int axis = axis_of(x.value);
    const Item other = partner(x.value);
    return axis < 0 ? Item() : Item{concat({x.value, other.value}, axis), x.exact && other.exact};
  }

  // Indices for an axis that has at least one element, computed from an input.
  Val indices_into(const Dim& extent) {
    const Val raw = input(pick({DType::kI64, DType::kI32}), {random_extent()});
    const Val limit = builder_.dim_value(extent, raw.dtype());
    return below(2) == 0 ? map(Fn::kRem, raw, limit) : map(Fn::kRem, raw, limit) - limit;
  }

  Item gathered(const Item& x) {
    const int axis = axis_of(x.value, 1);
    if (axis < 0) return {};
    std::vector<Val> indices{indices_into(x.value.dim(axis))};
    if (axis + 1 < x.value.rank() && x.value.dim(axis + 1).range().min >= 1 && below(2) == 0)
      indices.push_back(unsqueeze(indices_into(x.value.dim(axis + 1)), 1));
    return {gather(x.value, indices, axis), x.exact};
  }

  // A Gather by indices that count evenly.
  Item counted(const Item& x) {
    const int axis = axis_of(x.value, 1);
    if (axis < 0) return {};
    const Dim extent = x.value.dim(axis);
    const int step = pick({0, 1, 1, 2, -1});
    if (step == 0) return {gather(x.value, {builder_.scalar(pick({0, -1}), DType::kI64)}, axis), x.exact};
    std::vector<Val> indices{iota(builder_, ceil_div(extent, Dim(std::abs(step)))) * step -
                             (step < 0 ? 1 : 0)};
    if (axis + 1 < x.value.rank() && below(2) == 0)
      indices.push_back(iota(builder_, x.value.dim(axis + 1), 0, 2));
    return {gather(x.value, indices, axis), x.exact};
  }

  Item updated(const Item& x) {
    const int axis = axis_of(x.value, 1);
    if (axis < 0) return {};
    const Val target = number(x);
    const auto combine = pick<std::optional<Fn>>({std::nullopt, Fn::kAdd, Fn::kMax});
    // Only distinct indices say which update replaces an element.
    const Val indices =
        combine ? indices_into(target.dim(axis)) : iota(builder_, ceil_div(target.dim(axis), Dim(2))) * 2;
    const Val updates = number(partner(gather(target, {indices}, axis)));
    return computed(scatter(target, updates, {indices}, axis, combine));
  }

  Item unary(const Item& x) {
    const Val y = x.value;
    if (y.dtype() == DType::kBool) return {~y};
    if (!is_float(y.dtype()) || below(4) == 0) return {map(pick({Fn::kNeg, Fn::kAbs}), y), x.exact};
    if (x.exact && below(4) == 0) return {map(pick({Fn::kFloor, Fn::kRound, Fn::kCeil, Fn::kSign}), y)};
    const Val z = number(x);
    switch (below(6)) {
      case 0: return computed(1 / map(Fn::kSqrt, map(Fn::kAbs, z) + 1));
      case 1: return computed(map(Fn::kPow, z, scalar_like(z, pick({1, 2, 3}))));
      case 2: return computed(1 / (1 + map(Fn::kExp, -z)));
      case 3: return computed(z * (map(Fn::kErf, z / std::sqrt(2.0)) + 1) * 0.5);
      default: return computed(map(pick({Fn::kExp, Fn::kSigmoid, Fn::kGelu, Fn::kGeluTanh, Fn::kSin}), z));
    }
  }

  Item binary(const Item& x) {
    const Item other = partner(x.value);
    if (x.value.dtype() == DType::kBool)
      return {map(pick({Fn::kAnd, Fn::kOr, Fn::kXor}), x.value, other.value)};
    if (below(4) == 0) return {map(pick({Fn::kMin, Fn::kMax}), x.value, other.value), x.exact && other.exact};
    const Val a = number(x);
    const Val b = number(other);
    const Fn fn = pick({Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kDiv});
    return computed(map(fn, a, fn == Fn::kDiv && is_float(a.dtype()) ? map(Fn::kAbs, b) + 1 : b));
  }

  Item scaled(const Item& x) {
    Val y = x.exact ? number(x) : x.value;
    for (int step = below(3); step >= 0; --step) {
      const Fn fn = pick({Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kDiv});
      const Val constant =
          below(2) == 0 || fn == Fn::kDiv ? scalar_like(y, pick({1, 2, 3})) : constant_for(y);
      y = fn != Fn::kDiv && below(3) == 0 ? map(fn, constant, y) : map(fn, y, constant);
    }
    return computed(y);
  }

  Item chosen(const Item& x) {
    const Item other = partner(x.value);
    const int axis = axis_of(x.value);
    Val condition;
    if (x.exact && other.exact) {
      condition = map(pick({Fn::kLess, Fn::kLessEqual, Fn::kEqual}), x.value, other.value);
      if (below(3) == 0) return {condition};
    } else if (axis >= 0) {
      condition = less_equal(below(3), iota(builder_, x.value.dim(axis), axis, x.value.rank()));
    } else {
      return {};
    }
    return {select(below(2) == 0 ? condition : ~condition, x.value, other.value), x.exact && other.exact};
  }

  Item recast(const Item& x) {
    if (!x.exact) return computed(cast(x.value, DType::kF32));
    if (!is_float(x.value.dtype()) && below(2) == 0)
      return {cast(x.value & scalar_like(x.value, 7), DType::kF32)};
    if (is_float(x.value.dtype()) && below(2) == 0)
      return {cast(x.value, pick({DType::kF16, DType::kBF16, DType::kF32, DType::kF64}))};
    return {cast(x.value, pick({DType::kBool, DType::kU8, DType::kI16, DType::kI32, DType::kI64}))};
  }

  Item reduced(const Item& x) {
    const int axis = axis_of(x.value, 1);
    if (axis < 0) return {};
    std::vector<int> axes{axis};
    if (const int more = axis_of(x.value, 1); more >= 0 && more != axis) axes.push_back(more);
    switch (below(4)) {
      case 0: return {reduce(pick({Fn::kMin, Fn::kMax}), x.value, axes), x.exact};
      case 1: return computed(softmax(real(x), axes));
      case 2: return computed(mean(real(x), axes));
      default: return computed(reduce(Fn::kAdd, number(x), axes));
    }
  }

  Item scanned(const Item& x) {
    const int axis = axis_of(x.value);
    return axis < 0 ? Item() : computed(scan(pick({Fn::kAdd, Fn::kAdd, Fn::kMax}), number(x), axis));
  }

  Item sorted(const Item& x) {
    const int axis = axis_of(x.value, 2);
    if (axis < 0 || x.value.dtype() == DType::kBool) return {};
    const auto [values, indices] = top_k(x.value, axis, 2, below(2) == 0);
    return x.exact && below(2) == 0 ? Item{indices} : Item{values, x.exact};
  }

  Item multiplied(const Item& x) {
    if (x.value.rank() < 2) return {};
    const Val a = real(x);
    if (!a.dim(-1).is_constant() || below(4) == 0)
      return computed(matmul(a, swap_axes(real(partner(a)), -1, -2)));
    const auto linear = [&] {
      const Val y = matmul(a, builder_.constant(data(DType::kF32, {a.dim(-1).value(), 1 + below(8)})));
      return below(3) == 0 ? y : y + constant_for(y);
    };
    return computed(below(2) == 0 ? linear() : concat({linear(), linear()}, -1));
  }

  Item convolved(const Item& x) {
    const int spatial = x.value.rank() - 2;
    if (spatial < 1 || spatial > 2 || !x.value.dim(1).is_constant() ||
        product(x.value.shape()).range().min < 1)
      return {};
    const int64_t channels = x.value.dim(1).value();
    op::Conv attributes{.groups = below(3) == 0 ? channels : 1};
    std::vector<int64_t> kernel{attributes.groups * (1 + below(3)), channels / attributes.groups};
    Shape margin(2, 0);
    for (int i = 0; i < spatial; ++i) {
      kernel.push_back(1 + below(3));
      attributes.strides.push_back(1 + below(2));
      attributes.dilations.push_back(kernel.back() == 2 ? 1 + below(2) : 1);
      attributes.before.emplace_back(kernel.back() > 1 ? 1 : 0);
      attributes.after.emplace_back(kernel.back() > 1 ? 1 : below(2));
      margin.emplace_back(below(2));
    }
    const Val images = real(x);
    const Val weights = builder_.constant(data(DType::kF32, kernel));
    return computed(conv(pad(images, margin, margin, scalar_like(images, 0)), weights, attributes));
  }

  Item normed(const Item& x) {
    const int axis = axis_of(x.value, 3);
    if (axis < 0) return {};
    const Val y = real(x);
    if (below(2) == 0) return computed(normalize(y, {{axis}, 0.1, false}));
    // Noise keeps a constant row from giving a result of rounding errors alone.
    const Val noisy = y + cast(iota(builder_, y.dim(axis), axis, y.rank()), DType::kF32);
    if (below(2) == 0) return computed(normalize(noisy, {{axis}, 0.1, true}));
    const Val centered = noisy - mean(noisy, {axis});
    return computed(centered / map(Fn::kSqrt, mean(centered * centered, {axis}) + 0.1));
  }

  Item attended(const Item& x) {
    if (x.value.rank() < 2 || product(x.value.shape()).range().min < 1) return {};
    const Val q = real(x);
    const Val k = real(partner(q));
    if (q.rank() == 4 && below(2) == 0) return computed(attention(q, k, q, {}, {0.5}));
    Val scores = matmul(q, swap_axes(k, -1, -2)) * 0.25;
    if (below(2) == 0) scores = scores + real(partner(scores));
    if (below(2) == 0) scores = select(partner(less(scores, 0)).value, scores, scalar_like(scores, -3e38));
    return computed(matmul(softmax(scores, {q.rank() - 1}), k));
  }

  std::mt19937 engine_;
  Builder builder_;
  Shape symbols_;
  std::vector<Item> pool_;
};

}  // namespace

RandomGraph random_graph(unsigned seed, int steps) { return Generator(seed).generate(steps); }

}  // namespace castiron::test
