// CUDA's runtime calls. The device is an imagined sm_80, and all its work is done before a call returns.
#pragma once

#include <cstring>

#include "emulator/cuda_types.h"

#define CUDA_VERSION 12040
#define CUDART_VERSION 12040

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

// This is what Paddle's `Tensor::stream` gives on a plug-in device. Any stream but the caller's is null here.
using cudaStream_t = void*;
using cudaEvent_t = struct CUevent_st*;
enum cudaError { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation, cudaErrorInvalidConfiguration = 9 };
using cudaError_t = cudaError;
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize, cudaFuncAttributePreferredSharedMemoryCarveout };
enum cudaFuncCache { cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1 };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
constexpr cudaStream_t cudaStreamPerThread = nullptr, cudaStreamLegacy = nullptr;
enum { cudaStreamDefault, cudaStreamNonBlocking, cudaEventDisableTiming };

struct cudaDeviceProp {
  char name[256] = "emulated";
  int major = 8, minor = 0, warpSize = 32;
  // Few multiprocessors keep small the grids that are sized by them.
  int multiProcessorCount = 4, maxThreadsPerMultiProcessor = 2048, maxThreadsPerBlock = 1024;
  int maxThreadsDim[3] = {1024, 1024, 64}, maxGridSize[3] = {INT_MAX, 65535, 65535};
  size_t sharedMemPerBlock = 48 << 10, sharedMemPerBlockOptin = 163 << 10, sharedMemPerMultiprocessor = 164 << 10;
  int regsPerBlock = 65536, l2CacheSize = 40 << 20;
  size_t totalGlobalMem = size_t{16} << 30;
};

#define EMU_DEVICE_ATTRIBUTES(X)                                                                                      \
  X(ComputeCapabilityMajor, major)                                                                                    \
  X(ComputeCapabilityMinor, minor) X(WarpSize, warpSize) X(MultiProcessorCount, multiProcessorCount)                  \
      X(MaxThreadsPerMultiProcessor, maxThreadsPerMultiProcessor) X(MaxThreadsPerBlock, maxThreadsPerBlock)           \
          X(MaxGridDimX, maxGridSize[0]) X(MaxGridDimY, maxGridSize[1]) X(MaxSharedMemoryPerBlock, sharedMemPerBlock) \
              X(MaxSharedMemoryPerBlockOptin, sharedMemPerBlockOptin)                                                 \
                  X(MaxSharedMemoryPerMultiprocessor, sharedMemPerMultiprocessor)
#define EMU_ATTRIBUTE_NAME(name, field) cudaDevAttr##name,
#define EMU_ATTRIBUTE_VALUE(name, field) int(cudaDeviceProp{}.field),
enum cudaDeviceAttr { EMU_DEVICE_ATTRIBUTES(EMU_ATTRIBUTE_NAME) };

namespace emu::cuda {

inline cudaError_t last_error = cudaSuccess;

inline cudaError_t Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  emu::UseStream(stream);
  const bool has_run = emu::Launch(Dialect::kCuda, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared_bytes);
  return has_run ? cudaSuccess : last_error = cudaErrorInvalidConfiguration;
}

}  // namespace emu::cuda

// Kernels never overlap here, so the one attribute changes nothing.
enum cudaLaunchAttributeID { cudaLaunchAttributeProgrammaticStreamSerialization };
struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};
template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return kernel(arguments...), emu::cuda::Launch(config->gridDim, config->blockDim, config->dynamicSmemBytes,
                                                 config->stream);
}

inline cudaError_t cudaPeekAtLastError() { return emu::cuda::last_error; }
inline cudaError_t cudaGetLastError() {
  const cudaError_t error = emu::cuda::last_error;
  return emu::cuda::last_error = cudaSuccess, error;
}
inline const char* cudaGetErrorString(cudaError_t error) {
  return error ? "invalid configuration argument" : "no error";
}
inline const char* cudaGetErrorName(cudaError_t error) {
  return error ? "cudaErrorInvalidConfiguration" : "cudaSuccess";
}

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) { return *properties = {}, cudaSuccess; }
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const int values[] = {EMU_DEVICE_ATTRIBUTES(EMU_ATTRIBUTE_VALUE)};
  return *value = values[attribute], cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetAttribute(Kernel, cudaFuncAttribute attribute, int) {
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) emu::AllowMoreSharedMemory();
  return cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int threads, size_t) {
  return *blocks = min(32, cudaDeviceProp{}.maxThreadsPerMultiProcessor / threads), cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel, size_t = 0, int most = 0) {
  *threads = most ? min(most, 1024) : 1024;
  return *blocks = cudaDeviceProp{}.multiProcessorCount * (2048 / *threads), cudaSuccess;
}
template <typename Kernel>
cudaError_t cudaFuncSetCacheConfig(Kernel, cudaFuncCache) {
  return cudaSuccess;
}

inline cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return *status = {}, cudaSuccess;
}
inline cudaError_t cudaDeviceSynchronize() { return emu::WaitForCallersStream(), cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return stream ? cudaDeviceSynchronize() : cudaSuccess; }
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) { return *stream = nullptr, cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
inline cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned = 0) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaEventCreate(cudaEvent_t* event) { return *event = nullptr, cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t = nullptr) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaDeviceSynchronize(); }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

template <typename T>
cudaError_t cudaMalloc(T** pointer, size_t bytes) {
  return *pointer = static_cast<T*>(emu::Allocate(bytes)), cudaSuccess;
}
template <typename T>
cudaError_t cudaMallocAsync(T** pointer, size_t bytes, cudaStream_t) {
  return cudaMalloc(pointer, bytes);
}
template <typename T>
cudaError_t cudaMallocHost(T** pointer, size_t bytes) {
  return cudaMalloc(pointer, bytes);
}
template <typename T>
cudaError_t cudaMallocManaged(T** pointer, size_t bytes) {
  return cudaMalloc(pointer, bytes);
}
inline cudaError_t cudaFree(void* pointer) { return emu::Free(pointer), cudaSuccess; }
inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return cudaFree(pointer); }
inline cudaError_t cudaFreeHost(void* pointer) { return cudaFree(pointer); }
inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  emu::RequireInside(from, bytes, false), emu::RequireInside(to, bytes, true);
  return std::memmove(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t stream = nullptr) {
  return emu::UseStream(stream), cudaMemcpy(to, from, bytes, kind);
}
inline cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t bytes,
                                     size_t rows, cudaMemcpyKind kind, cudaStream_t = nullptr) {
  for (size_t row = 0; row < rows; ++row)
    cudaMemcpy((char*)to + row * to_pitch, (char*)from + row * from_pitch, bytes, kind);
  return cudaSuccess;
}
template <typename Symbol>
cudaError_t cudaGetSymbolAddress(void** address, Symbol& symbol) {
  return *address = (void*)&symbol, cudaSuccess;
}
template <typename Symbol>
cudaError_t cudaMemcpyToSymbol(Symbol& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = {}) {
  return cudaMemcpy((char*)&symbol + offset, from, bytes, kind);
}
template <typename Symbol>
cudaError_t cudaMemcpyToSymbolAsync(Symbol& symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind,
                                    cudaStream_t = nullptr) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}
template <typename Symbol>
cudaError_t cudaMemcpyFromSymbol(void* to, Symbol& symbol, size_t bytes, size_t offset = 0, cudaMemcpyKind kind = {}) {
  return cudaMemcpy(to, (char*)&symbol + offset, bytes, kind);
}
inline cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return emu::RequireInside(to, bytes, true), std::memset(to, value, bytes), cudaSuccess;
}
inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream = nullptr) {
  return emu::UseStream(stream), cudaMemset(to, value, bytes);
}

// Headers often name these in functions that an op never calls. So they compile, and are an error where they run.
#define EMU_NOT_MODELLED(Result, name) \
  template <typename... Arguments>     \
  Result name(Arguments&&...) {        \
    ::emu::NotModelled(#name);         \
  }
EMU_NOT_MODELLED(cudaError_t, cudaLaunchKernel)
EMU_NOT_MODELLED(cudaError_t, cudaLaunchCooperativeKernel)
struct cudaFuncAttributes {
  size_t sharedSizeBytes;
  int numRegs, maxThreadsPerBlock;
};
EMU_NOT_MODELLED(cudaError_t, cudaFuncGetAttributes)
struct curandState_t {};
using curandState = curandState_t;
using curandStatePhilox4_32_10_t = curandState_t;
EMU_NOT_MODELLED(void, curand_init)
EMU_NOT_MODELLED(float, curand_uniform)
EMU_NOT_MODELLED(float4, curand_uniform4)
EMU_NOT_MODELLED(float, curand_normal)
