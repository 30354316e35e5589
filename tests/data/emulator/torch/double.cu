#include <ATen/Dispatch.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/ops/empty_like.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/library.h>

__device__ at::Half twice(at::Half value) {
  const __half converted = value;
  return __hadd(converted, converted);
}
template <typename T>
__device__ T twice(T value) {
  return value + value;
}

template <typename T>
__global__ void double_elements(const T* x, T* out, int64_t count, int64_t extra) {
  const int64_t at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count + extra) out[at] = at < count ? twice(x[at]) : T(0);  // here
}

at::Tensor doubled(const at::Tensor& x, int64_t extra) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous());
  const at::cuda::OptionalCUDAGuard guard(x.device());
  at::Tensor out = at::empty_like(x, x.options().device("cuda"));
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "doubled", [&] {
    double_elements<<<x.numel() / 128 + 1, 128, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<scalar_t>(), out.data_ptr<scalar_t>(), x.numel(), extra);
  });
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

TORCH_LIBRARY(emulated, library) { library.def("doubled(Tensor x, int extra) -> Tensor"); }
TORCH_LIBRARY_IMPL(emulated, CUDA, library) { library.impl("doubled", doubled); }
