// What a file may ask of the compiler, so that a small one cannot take all memory or time. docs/limits.md
// states these for users.
#pragma once

#include <cstdint>

namespace castiron::limits {

constexpr int kRank = 64;
/// Of one tensor, not counting its empty axes.
constexpr int64_t kElements = int64_t{1} << 56;
/// Of functions, of control flow, and of the syntax of a file.
constexpr int kNesting = 100;
/// Of a model, counting a function's at each call.
constexpr int64_t kNodes = 500'000;
/// Of one graph, after lowering.
constexpr int64_t kPrimitives = 2'000'000;
/// A PyTorch tensor's chain of views.
constexpr int kViews = 1000;
/// The results of one node, the items of a sequence, or a list of sizes.
constexpr int64_t kParts = 1 << 16;

/// A constant is computed while compiling only if no tensor on the way has more elements than this, or than
/// kFoldedGrowth times the stored constants that it comes from.
constexpr double kFoldedElements = 1 << 24;
constexpr double kFoldedGrowth = 2;
/// The reference evaluator takes about a second for this many.
constexpr double kFoldedProducts = 1 << 29;

/// How many times its own size an archive may grow as it is unpacked, beyond kUnpackedBytes.
constexpr int64_t kUnpackedGrowth = 20;
constexpr int64_t kUnpackedBytes = 1 << 26;

/// Of the formula of a size.
constexpr int64_t kFormulaFactors = 1 << 16;
constexpr int kFormulaDepth = 1000;

}  // namespace castiron::limits
