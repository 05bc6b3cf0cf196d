// Choosing among a detector's boxes, which are two opposite corners each.
#pragma once

#include "ir/math.h"

namespace castiron {

/// The kept boxes as int64 rows of (batch, class, box), best first within each class. `boxes` is [batch, n,
/// 4], and `scores` is [batch, classes, n]. The others are rank 0; `least_score` may be empty.
Val non_max_suppression(Val boxes, Val scores, Val most_per_class, Val most_overlap, Val least_score);

/// The best boxes of each image, best first. No size depends on the data: all are [batch, places], and only
/// the `valid` places hold a detection.
struct Detections {
  Val valid, scores;
  Val classes, boxes;  ///< int64 positions

  /// [batch], as int32.
  Val counts() const;
  /// [batch, places, 4], from [batch, 1 or classes, n, 4].
  Val corners(Val all) const;
  /// `x` where there is a detection and `fill` elsewhere, made up to `places`.
  Val filled(Val x, const Dim& places, double fill = 0) const;
};

/// Suppresses within each class, among its `candidates` best boxes, and keeps `per_class` of a class and
/// `total` of an image. `boxes` is [batch, 1 or classes, n, 4] and `scores` is [batch, classes, n]. A score
/// must be above `least_score`, and an overlap at most `most_overlap`, which are rank 0.
struct ClassLimits {
  Dim candidates, per_class, total;
};
Detections suppress_by_class(Val boxes, Val scores, Val least_score, Val most_overlap,
                             const ClassLimits& limits);

/// The same among the `candidates` best boxes of a whole image. With `across_classes`, a box also suppresses
/// those of other classes.
Detections suppress_among_best(Val boxes, Val scores, Val least_score, Val most_overlap,
                               const Dim& candidates, const Dim& total, bool across_classes);

/// Soft NMS: each chosen box lowers the scores of the others by exp(-overlap² / (2 sigma)), or with a sigma
/// of 0 removes those that overlap it by over `most_overlap`. `boxes` is [n, 4]. It gives the int64 positions
/// of the chosen boxes, and their scores when chosen.
std::pair<Val, Val> suppress_softly(Val boxes, Val scores, Val most, Val most_overlap, Val least_score,
                                    Val sigma);

}  // namespace castiron
