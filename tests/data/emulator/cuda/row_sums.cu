// Ways to sum each row. A faulty one has the comment `here` on the line that its message must name.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cub/cub.cuh>
#include <map>

#include "paddle/extension.h"

constexpr int kThreads = 64;
constexpr unsigned kAll = 0xFFFFFFFF;
__constant__ float factors[2] = {0, 1};
__device__ int launches;

__device__ __noinline__ float SumOf(const float* x, int width, int start, int step) {
  float sum = 0;
  for (int at = start; at < width; at += step) sum += x[blockIdx.x * width + at];
  return sum;
}
__device__ float OwnSum(const float* x, int width) { return SumOf(x, width, threadIdx.x, kThreads); }
__device__ float WholeSum(const float* x, int width) { return SumOf(x, width, 0, 1); }

using Kernel = void (*)(const float*, float*, float*, int);
std::map<std::string, Kernel> kernels;
#define KERNEL(name)                                         \
  __global__ void name(const float*, float*, float*, int);   \
  const bool name##_is_known = (kernels[#name] = name);      \
  __global__ void name(const float* x, float* out, float* scratch, int width)

// Correct

KERNEL(shared_tree) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = OwnSum(x, width);
  for (int step = kThreads / 2; step; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

KERNEL(shuffles_and_dynamic_memory) {
  extern __shared__ float by_warp[];
  float sum = OwnSum(x, width);
  for (int flipped = 16; flipped; flipped /= 2) sum += __shfl_xor_sync(kAll, sum, flipped);
  by_warp[threadIdx.x / 32] = sum;  // all lanes write one value
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = by_warp[0] + by_warp[1];
}

KERNEL(warp_barriers) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = OwnSum(x, width);
  __syncthreads();
  if (threadIdx.x >= 32) return;
  for (int step = 32; step; step /= 2) {
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
    __syncwarp();
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

KERNEL(cub_reduce_and_scan) {
  __shared__ union {
    cub::BlockReduce<float, kThreads>::TempStorage reduce;
    cub::BlockScan<float, kThreads>::TempStorage scan;
  } storage;
  const float own = OwnSum(x, width), sum = cub::BlockReduce<float, kThreads>(storage.reduce).Sum(own);
  __syncthreads();
  float before, total;
  cub::BlockScan<float, kThreads>(storage.scan).ExclusiveSum(own, before, total);
  if (threadIdx.x == 0) out[blockIdx.x] = (sum + total) / 2 + before;
}

KERNEL(cub_sort) {
  using Sort = cub::BlockRadixSort<float, kThreads, 3, int>;
  __shared__ Sort::TempStorage storage;
  __shared__ float sorted[kThreads];
  float keys[3] = {-NAN, OwnSum(x, width), NAN};
  int places[3] = {0, int(threadIdx.x), 0};
  Sort(storage).SortDescendingBlockedToStriped(keys, places);
  sorted[threadIdx.x] = keys[1];  // the NaNs fill the first third and the last
  __syncthreads();
  float sum = 0;
  for (int at = 0; at < kThreads; ++at) sum += at && sorted[at] > sorted[at - 1] ? NAN : sorted[at];
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

KERNEL(atomics_and_an_early_return) {
  __shared__ float sum;
  if (threadIdx.x >= width) return;
  if (threadIdx.x == 0) sum = 0;
  __syncthreads();
  atomicAdd(&sum, OwnSum(x, width));
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

KERNEL(last_block_collects) {
  static __device__ unsigned finished;
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    scratch[blockIdx.x] = WholeSum(x, width);
    __threadfence();
    is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  for (int row = threadIdx.x; is_last && row < gridDim.x; row += kThreads) out[row] = scratch[row];
}

KERNEL(votes_and_halves) {
  const half2 pair = __floats2half2_rn(1, 1 + 0x1p-11f);
  const bool is_exact = __low2float(pair) == __high2float(pair) && float(nv_bfloat16(1 + 0x1p-7f)) > 1;
  const unsigned odd = __ballot_sync(kAll, threadIdx.x % 2);
  const bool agrees = __syncthreads_count(threadIdx.x < 5) == 5 && __match_any_sync(kAll, threadIdx.x % 2) == ~odd;
  if (threadIdx.x == 0) out[blockIdx.x] = is_exact && agrees && odd == 0xAAAAAAAA ? WholeSum(x, width) : NAN;
}

KERNEL(loads_what_it_does_not_use) {
  __shared__ float sums[kThreads];
  if (threadIdx.x == 0) sums[0] = WholeSum(x, width);
  __syncthreads();
  const float sum = sums[threadIdx.x];
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

KERNEL(declares_variables_in_many_ways) {
  float parts[2][2] = {}, *first = parts[0], total;
  union { float value; int bits; } sum;
  const int order[] = {1, 0};
  auto add = [&](int at) { float value; value = x[blockIdx.x * width + at]; first[order[at % 2]] += value; };
  for (int at = 0; at < width; ++at) add(at);
  switch (threadIdx.x) {
    case 0:
      int unused;
      total = parts[0][0] + parts[0][1];
      break;
    default:
      return;
  }
  sum.value = total;
  out[blockIdx.x] = sum.value;
}

KERNEL(uses_tables_and_other_spellings) {
  __shared__ alignas(16) float sum;
  const uint3 thread = threadIdx;
  const dim3 size = ::blockDim;
  half one = __half_raw{0x3C00};
  if (thread.x == 0) sum = WholeSum(x, width) * factors[size.x / kThreads] * float(one++);
  cooperative_groups::this_thread_block().sync();
  if (thread.x == 1) out[cooperative_groups::this_thread_block().group_index().x] = sum;
}

// Faulty

KERNEL(reads_past_a_constant_table) {
  const float factor = factors[threadIdx.x];  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + factor;
}

KERNEL(races_on_a_device_variable) {
  launches += 1;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(writes_past_a_vector) {
  float4 four = make_float4(0, 0, 0, 0);
  reinterpret_cast<float*>(&four)[threadIdx.x % 5] = 1;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(divides_by_zero) {
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + width / threadIdx.x;  // here
}

KERNEL(reads_past_a_tensor) {
  const float next = x[blockIdx.x * width + width];  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + (next > 1e30f) * 0;
}

KERNEL(reads_far_from_a_tensor) {
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + x[int64_t{1} << 40];  // here
}

KERNEL(writes_past_a_new_tensor) {
  if (threadIdx.x == 0) scratch[blockIdx.x + 1] = 0;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(writes_past_a_shared_array) {
  __shared__ float few[kThreads - 1];
  few[threadIdx.x] = 0;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(writes_past_dynamic_memory) {
  extern __shared__ float by_warp[];
  if (threadIdx.x == 0) by_warp[2] = 0;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(returns_a_half_past_a_local_array) {
  half few[4], *pointer = few;
  for (int at = 0; at <= 4; ++at) pointer[at] = __float2half(0);  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(loads_a_misaligned_vector) {
  __shared__ float tile[8];
  if (threadIdx.x == 0) *reinterpret_cast<float4*>(tile + 1) = make_float4(0, 0, 0, 0);  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(uses_unwritten_shared_memory) {
  __shared__ float start;
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + start;  // here
}

KERNEL(uses_an_unwritten_variable) {
  float start;
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + fmaxf(start, 0);  // here
}

KERNEL(uses_an_unwritten_tensor) {
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + scratch[blockIdx.x];  // here
}

KERNEL(uses_an_absent_lane) {
  if (threadIdx.x >= 16) return;
  const float other = __shfl_down_sync(kAll, 0.0f, 16);  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + other;
}

KERNEL(lacks_a_barrier) {
  __shared__ float sums[kThreads];
  sums[threadIdx.x] = threadIdx.x;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + (sums[40] < 0);
}

KERNEL(lacks_a_warp_barrier) {
  __shared__ volatile float sums[kThreads];
  sums[threadIdx.x] = threadIdx.x;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width) + (sums[1] < 0);
}

KERNEL(adds_without_an_atomic) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  count += 1;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(reuses_cubs_storage) {
  using Reduce = cub::BlockReduce<int, kThreads>;
  __shared__ Reduce::TempStorage storage;
  Reduce(storage).Sum(1);
  Reduce(storage).Sum(2);  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(races_between_blocks) {
  if (threadIdx.x == 0) scratch[0] = blockIdx.x;  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(skips_a_barrier) {
  if (threadIdx.x < 32) __syncthreads();  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(leaves_a_lane_out_of_a_shuffle) {
  if (threadIdx.x % 32) __syncwarp();  // here
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

KERNEL(uses_assembly) {
  unsigned lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));  // here
  if (threadIdx.x == 0) out[blockIdx.x] = WholeSum(x, width);
}

#define LAUNCH(kernel, ...) kernel<<<rows, way == "has_too_many_threads" ? 2048 : kThreads, 8, stream>>>(__VA_ARGS__)

void RowSums(const paddle::Tensor& x, paddle::Tensor& out, const std::string& way) {
  const int rows = x.shape()[0], width = x.shape()[1];
#ifdef PADDLE_WITH_CUDA
  if ((x.is_gpu() && way != "never_launches") || way == "has_no_code_for_the_cpu") {
    paddle::Tensor scratch = paddle::empty({rows}, x.dtype(), x.place());
    const Kernel kernel = kernels.count(way) ? kernels[way] : shared_tree;
    cudaStream_t stream = way == "forgets_its_stream" || way == "waits_for_the_device" ? nullptr : x.stream();
    if (way == "waits_for_the_device") cudaDeviceSynchronize();
    if (way == "clears_too_much") cudaMemsetAsync(scratch.data<float>(), 0, (rows + 1) * sizeof(float), stream);
    LAUNCH(kernel, x.data<float>(), out.data<float>(), scratch.data<float>(), width);
    return;
  }
#endif
  std::fill_n(out.data<float>(), rows, 0);
  for (int at = 0; at < rows * width; ++at) out.data<float>()[at / width] += x.data<float>()[at];
}

#define REGISTER(function, name)         \
  PD_BUILD_OP(row_##name)                \
      .Inputs({"x", "out"})              \
      .Attrs({"way: std::string"})       \
      .Outputs({"sums"})                 \
      .SetInplaceMap({{"out", "sums"}})  \
      .SetKernelFn(PD_KERNEL(function))
REGISTER(RowSums, sums);
