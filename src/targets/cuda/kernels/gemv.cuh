// A GEMM of at most 16 rows, whose time is that of reading its weights.
//
// A block has kPanels panels of 16 columns. Its warps take turns along K, and each keeps kStages steps of its
// own on their way into shared memory, so no barrier is needed until their sums are added. The first steps
// are asked for before the kernel ahead has finished. Blocks are small, so several kernels can wait on an SM
// at once, and memory stays busy between them.
#pragma once

#include "gemv_loaders.cuh"
#include "gemv_products.cuh"
#include "row_norms.cuh"

/// The warp's share of the sums of each row. Lane l has rows l / 4 and l / 4 + 8, unless there is only one.
template <class C, class E>
DEVICE void sum_norm_rows(const E& epilogue, Index rows, RowSums* sums) {
  constexpr int kLanes = C::kRows == 1 ? 32 : 4;
  const GemvRows<typename C::Element> x{epilogue.norm_rows(), rows, E::kNormColumns, E::kNormColumns};
  UNROLL for (int row = threadIdx.x % 32 / kLanes, i = 0; i < (C::kRows + 7) / 8; ++i, row += 8) {
    RowSums own;
#pragma unroll 4
    for (int k = 0; k < E::kNormColumns; k += 8 * kLanes * C::kWarps) {
      const auto octet = x.octet(row, k + (threadIdx.x / 32 * kLanes + threadIdx.x % kLanes) * 8);
      UNROLL for (int j = 0; j < 8; ++j) own.add(octet[j]);
    }
    own.add_over_lanes<kLanes>();
    if (threadIdx.x % kLanes == 0) sums[row] = own;
  }
}

/// Config has Element, kRows (the most), kPanels, kWarps, kStages, kWarpBytes and kUsesTensorCores. E is as
/// in epilogue.cuh, with a kVector of 1. If it has kNormColumns, its norm_rows() are summed here.
template <class C, class Loader, class E>
DEVICE void gemv(const GemvRows<typename C::Element>& a, const Loader& loader, Index columns,
                 const E& epilogue) {
  using Products = Either < !C::kUsesTensorCores, PlainGemvProducts<C, Loader>, Either < C::kRows == 1,
        RowGemvProducts<C, Loader>, MmaGemvProducts < C, Loader >>>
      ;
  constexpr int kAtOnce = Products::kStepsAtOnce;
  constexpr int kSteps = ((C::kSizeK - 1) / (kAtOnce * C::kWarps * Loader::kStepK) + 1) * kAtOnce;
  constexpr int kSlices = Loader::kStepK / 32;
  constexpr int kStageBytes = C::kPanels * Loader::kStepBytes;
  constexpr int kWidth = 16 * C::kPanels;
  // The steps of A that are on their way into registers.
  constexpr int kAhead = kSteps < Products::kAhead ? kSteps : Products::kAhead;
  // Packed weights that fit are awaited once, so that the work on their steps can overlap.
  constexpr bool kIsResident = Loader::kHasScales && C::kStages >= kSteps;
  static_assert(C::kWarpBytes >= C::kStages * kStageBytes && C::kWarpBytes >= C::kRows * kWidth * 4);
  extern __shared__ __align__(128) char memory[];
  const int warp = threadIdx.x / 32;
  const u32 stages = shared_address(memory) + warp * C::kWarpBytes;
  const u32 tails = shared_address(memory) + C::kWarps * C::kWarpBytes;
  auto* const norm_sums = from_shared<RowSums>(tails + C::kPanels * Loader::kTailBytes);
  const u32 first_panel = blockIdx.x * C::kPanels;
  const auto copy = [&](int step) {
    UNROLL for (int panel = 0; panel < C::kPanels && step < kSteps; ++panel) {
      loader.copy(stages + step % C::kStages * kStageBytes + panel * Loader::kStepBytes, first_panel + panel,
                  step * C::kWarps + warp);
    }
    cp_async_commit();
  };

  pdl_launch_dependents();
  if constexpr (Loader::kHasScales) {
    UNROLL for (int panel = 0; panel < C::kPanels; ++panel)
        loader.copy_tail(tails + panel * Loader::kTailBytes, first_panel + panel);
  }
  UNROLL for (int step = 0; step < C::kStages; ++step) copy(step);
  // A thread finishes one of the epilogue's columns, in every kRowsAtOnce-th row.
  constexpr int kRowsAtOnce = 32 * C::kWarps / (kWidth / E::kPairing);
  const int place = threadIdx.x % (kWidth / E::kPairing) * E::kPairing;
  const int first_row = threadIdx.x / (kWidth / E::kPairing);
  const Index column = Loader::column_at(16 * first_panel + place) / E::kPairing;
  const bool finishes = first_row < a.count && first_row < C::kRows && column < columns / E::kPairing;
  typename E::Columns by_column;
  typename E::Elements by_element;
  if (finishes) by_column = epilogue.fetch_columns(0, column);
  Products products;
  products.a = {a.data, C::kRows == 1 ? 1 : a.count, a.stride, C::kSizeK};
  const Index rows = products.a.count;
  if constexpr (Loader::kHasScales) {
    cp_async_wait<kIsResident ? 0 : C::kStages - 1>();
    __syncthreads();
  }

  pdl_wait();
  UNROLL for (int step = 0; step < kAhead; ++step) products.fetch(step, step);
  if (finishes) by_element = epilogue.fetch_elements(0, first_row, column);
  if constexpr (E::kNormColumns > 0) sum_norm_rows<C>(epilogue, rows, norm_sums + 16 * warp);

#pragma unroll 1
  for (int first = 0; first < kSteps; first += kAhead) {
    UNROLL for (int slot = 0; slot < kAhead; ++slot) {
      const int step = first + slot;
      if (kSteps % kAhead != 0 && step >= kSteps) break;
      if constexpr (!kIsResident) {
        cp_async_wait<C::kStages - 1>();
        __syncwarp();
      }
      UNROLL for (int i = 0; i < kSlices * C::kPanels; ++i) {
        const int slice = i / C::kPanels;
        const int panel = i % C::kPanels;
        typename Loader::Octet octets[2];
        Loader::read(stages + step % C::kStages * kStageBytes + panel * Loader::kStepBytes, slice, octets);
        products.add(slot, step, slice, panel, octets, tails + panel * Loader::kTailBytes);
      }
      if constexpr (!kIsResident) {
        __syncwarp();
        copy(step + C::kStages);
      }
      if (kAhead < kSteps) products.fetch(slot, step + kAhead);
    }
  }
  __syncwarp();
  products.store(from_shared<float>(stages));
  __syncthreads();

  for (int row = first_row; finishes && row < rows; row += kRowsAtOnce) {
    // In the order of MatMulValue.
    float values[4] = {};
    RowSums sums;
    UNROLL for (int other = 0; other < C::kWarps; ++other) {
      const float* own =
          reinterpret_cast<const float*>(memory + other * C::kWarpBytes) + row * kWidth + place;
      UNROLL for (int half = 0; half < E::kPairing; ++half) values[half] += own[half];
      if constexpr (E::kNormColumns > 0) {
        sums.sum += norm_sums[16 * other + row].sum;
        sums.squares += norm_sums[16 * other + row].squares;
      }
    }
    if constexpr (E::kNormColumns > 0) {
      const RowNorm norm = norm_of_sums<E>(sums);
      values[2] = norm.mean;
      values[3] = norm.scale;
    }
    if (row != first_row) by_element = epilogue.fetch_elements(0, row, column);
    epilogue.finish(0, row, column, values, by_column, by_element);
  }
}
