#include "frontends/lowerings/interpolation.h"

#include "frontends/lowerings/arithmetic.h"
#include "frontends/lowerings/shapes.h"

namespace castiron {
namespace {

Val cubic_within_one(Val d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }

Val cubic_beyond_one(Val d, double a) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; }

}  // namespace

Val linear_weight(Val distance) { return maximum(1 - map(Fn::kAbs, distance), 0); }

Val cubic_weight(Val distance, double sharpness) {
  const Val d = minimum(map(Fn::kAbs, distance), 2);
  return select(less_equal(d, 1), cubic_within_one(d, sharpness), cubic_beyond_one(d, sharpness));
}

Taps linear_taps(Val coordinates) {
  const Val floor = map(Fn::kFloor, coordinates);
  const Val base = cast(floor, DType::kI64);
  const Val part = coordinates - floor;
  return {{base, 1 - part}, {base + 1, part}};
}

Taps cubic_taps(Val coordinates, double sharpness) {
  const Taps near = linear_taps(coordinates);
  const Val before = near[1].weight;
  const Val after = near[0].weight;
  return {{near[0].position - 1, cubic_beyond_one(before + 1, sharpness)},
          {near[0].position, cubic_within_one(before, sharpness)},
          {near[1].position, cubic_within_one(after, sharpness)},
          {near[1].position + 1, cubic_beyond_one(after + 1, sharpness)}};
}

Taps clamped(Taps taps, const Dim& extent, bool keep_weight) {
  for (Tap& tap : taps) {
    const Val inside = fold_positions(tap.position, extent, Border::kEdge);
    if (!keep_weight) tap.weight = select(equal(inside, tap.position), tap.weight, 0);
    tap.position = inside;
  }
  return taps;
}

Val sample(Val x, std::vector<Val> leading, std::span<const Taps> taps, Fn combine) {
  if (taps.empty()) return gather(x, leading, 0, false);
  Val total;
  leading.emplace_back();
  for (const Tap& tap : taps.front()) {
    leading.back() = tap.position;
    Val part = sample(x, leading, taps.subspan(1), combine);
    if (tap.weight) part = part * cast(tap.weight, x.dtype());
    total = total ? map(combine, total, part) : part;
  }
  return total;
}

}  // namespace castiron
