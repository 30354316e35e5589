// The parts of torch that only its builds for CUDA have. Tensors are on the CPU.
#pragma once

#include <ATen/core/Tensor.h>

#include "emulator/cuda_host.h"

namespace c10::cuda {

struct CUDAStream {
  operator cudaStream_t() const { return handle; }
  cudaStream_t stream() const { return handle; }
  void synchronize() const { cudaStreamSynchronize(handle); }
  cudaStream_t handle;
};

inline CUDAStream getCurrentCUDAStream(int = -1) { return {emu::CallersStream()}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
inline DeviceIndex current_device() { return 0; }

struct CUDAGuard {
  template <typename... Device>
  CUDAGuard(const Device&...) {}
};
using OptionalCUDAGuard = CUDAGuard;

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  return &properties;
}

}  // namespace at::cuda

#define C10_CUDA_CHECK(status) TORCH_CHECK((status) == cudaSuccess, #status " failed")
#define AT_CUDA_CHECK(status) C10_CUDA_CHECK(status)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
