// The parts of Paddle that only its builds for a device have. The rewriter sends names of places here.
#pragma once

#include <iostream>

#include "emulator/device.h"
#include "paddle/extension.h"
#include "paddle/phi/api/include/context_pool.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/enforce.h"

using gpuStream_t = void*;

namespace phi {

using ::gpuStream_t;

struct EmulatedPlace : CustomPlace {
  EmulatedPlace(int = 0) : CustomPlace("sim", emu::DeviceNumber()) {}
  EmulatedPlace(const Place&) : EmulatedPlace() {}
};

struct EmulatedContext {
  void* stream() const { return emu::CallersStream(); }
  void* raw_stream() const { return emu::CallersStream(); }
  void Wait() const { emu::WaitForCallersStream(); }
  // It is a template so that only a file for the XPU needs that vendor's types.
  template <typename Xpu = struct XpuTypes>
  auto* x_context() const {
    return Xpu::context();
  }
};

}  // namespace phi

namespace paddle {

using phi::EmulatedPlace;

static const bool emulator_throws_our_errors = (emu::throw_error = [](const char* message) { PD_THROW(message); });

#ifdef EMU_CUDA_FILE
// Paddle's own raises for a tensor on the CPU. The launch that follows says more clearly what is wrong.
inline phi::stream::stream_t Tensor::stream() const { return emu::CallersStream(); }
#endif

namespace experimental {

struct EmulatedContextPool {
  static EmulatedContextPool& Instance() {
    static EmulatedContextPool pool;
    return pool;
  }
  template <phi::AllocationType... kType>
  phi::EmulatedContext* Get(const phi::Place&) {
    return &context;
  }
  phi::EmulatedContext* GetMutable(const phi::Place&) { return &context; }
  phi::EmulatedContext context;
};

// Paddle's own would make the tensor on the CPU, and copy what that memory held to the device.
inline Tensor emulated_empty(const IntArray& shape, DataType dtype = DataType::FLOAT32,
                             const Place& place = CPUPlace()) {
  if (place.GetType() != phi::AllocationType::CUSTOM) return empty(shape, dtype, place);
  const phi::DenseTensorMeta meta(dtype, common::make_ddim(shape.GetData()));
  return Tensor(std::make_shared<phi::DenseTensor>(GetAllocator(place), meta));
}

inline Tensor emulated_empty_like(const Tensor& x, DataType dtype = DataType::UNDEFINED, const Place& place = {}) {
  const bool has_place = place.GetType() != phi::AllocationType::UNDEFINED;
  return emulated_empty(x.shape(), dtype == DataType::UNDEFINED ? x.dtype() : dtype, has_place ? place : x.place());
}

}  // namespace experimental

inline phi::EmulatedContext* GetCurrentCUDAStream(const Place& place) {
  return experimental::EmulatedContextPool::Instance().Get(place);
}

using experimental::emulated_empty;
using experimental::emulated_empty_like;

}  // namespace paddle

namespace phi::backends::gpu {

inline int GetCurrentDeviceId() { return emu::DeviceNumber(); }
inline int GetGPUComputeCapability(int) { return 80; }

}  // namespace phi::backends::gpu

#ifndef PADDLE_ENFORCE_GPU_SUCCESS
#define PADDLE_ENFORCE_GPU_SUCCESS(status) PD_CHECK((status) == 0, #status " failed")
#endif
