// Kunlun's runtime and XDNN, as far as wrappers use them. The meanings are read from how FastDeploy uses them.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <iostream>
#include <string>
#include <vector>

#include "emulator/numbers.h"

#define DLL_EXPORT

using float16 = emu::Half;
using bfloat16 = emu::BFloat16;
using XPUStream = void*;
enum XPUMemcpyKind { XPU_DEVICE_TO_HOST, XPU_HOST_TO_DEVICE, XPU_DEVICE_TO_DEVICE };
constexpr int XPU_SUCCESS = 0;

inline int xpu_wait(XPUStream = nullptr) { return XPU_SUCCESS; }
inline int xpu_current_device(int* device) { return *device = 0, XPU_SUCCESS; }
inline int xpu_set_device(int) { return XPU_SUCCESS; }
inline int xpu_malloc(void** pointer, uint64_t bytes) { return *pointer = emu::Allocate(bytes), XPU_SUCCESS; }
inline int xpu_free(void* pointer) { return emu::Free(pointer), XPU_SUCCESS; }
inline int xpu_memcpy(void* to, const void* from, uint64_t bytes, XPUMemcpyKind) {
  emu::RequireInside(from, bytes, false), emu::RequireInside(to, bytes, true);
  return std::memmove(to, from, bytes), XPU_SUCCESS;
}

// On the card, a 64-bit integer has another name than on the host.
template <typename T>
struct XPUIndexType {
  using type = T;
};
namespace xpu2 {
using ::int64_t;
}
namespace xpu3 {
using ::int64_t;
}

namespace emu::xpu {

inline void Launch(int clusters, int cores, XPUStream = nullptr) {
  emu::Launch(Dialect::kXpu, {unsigned(std::max(clusters, 0)), 1, 1}, {unsigned(std::max(cores, 0)), 1, 1}, 0);
}

inline int Refuse(const char* file, int line, const char* condition) {
  return std::fprintf(stderr, "%s:%d: the wrapper's check failed: %s\n", file, line, condition), 1;
}

inline int64_t ElementsOf(std::initializer_list<double> shape) {
  double count = 1;
  for (const double length : shape) count = length > 0 && count > 0 ? count * length : -1;
  return count;
}

}  // namespace emu::xpu

namespace baidu::xpu::api {

enum Error_t { SUCCESS, INVALID_PARAM, RUNTIME_ERROR, NO_ENOUGH_WORKSPACE, NOT_IMPLEMENT };
enum DeviceType { kCPU, kXPU1, kXPU2, kXPU3 };

struct Device {
  Device(DeviceType kind, int = 0) : kind(kind) {}
  DeviceType type() const { return kind; }
  int id() const { return 0; }
  DeviceType kind;
};

struct Context {
  Context(Device device) : device(device) {}
  Device dev() const { return device; }
  int ncluster() const { return 12; }
  Device device;
  XPUStream xpu_stream = nullptr;
};

class ctx_guard {
 public:
  explicit ctx_guard(Context*) {}
  ctx_guard(const ctx_guard&) = delete;
  ~ctx_guard() { std::for_each(owned_.begin(), owned_.end(), emu::Free); }

  template <typename T>
  T* alloc(int64_t count) {
    return static_cast<T*>(owned_.emplace_back(emu::Allocate(count * sizeof(T))));
  }
  template <typename T>
  T* alloc_l3_or_gm(int64_t count) {
    return alloc<T>(count);
  }
  template <typename T>
  T* alloc_gm(int64_t count) {
    return alloc<T>(count);
  }

 private:
  std::vector<void*> owned_;
};

template <typename T>
struct VectorParam {
  VectorParam to_xpu(ctx_guard& guard) const {
    T* copy = xpu ? xpu : std::copy_n(cpu, len, guard.alloc<T>(len)) - len;
    return {cpu, len, copy};
  }
  const T* cpu;
  int64_t len;
  T* xpu;
};

template <typename From, typename To>
int cast(Context*, const From* from, To* to, int64_t count) {
  return std::transform(from, from + count, to, [](From value) { return static_cast<To>(value); }), SUCCESS;
}
template <typename T>
int constant(Context*, T* to, int64_t count, T value) {
  return emu::RequireInside(to, count * sizeof(T), true), std::fill_n(to, count, value), SUCCESS;
}
template <typename T>
int copy(Context*, const T* from, T* to, int64_t count) {
  return xpu_memcpy(to, from, count * sizeof(T), {});
}
inline int do_host2device(Context*, const void* from, void* to, int64_t bytes) {
  return xpu_memcpy(to, from, bytes, {});
}
inline int do_device2host(Context*, const void* from, void* to, int64_t bytes) {
  return xpu_memcpy(to, from, bytes, {});
}

}  // namespace baidu::xpu::api

#define EMU_REQUIRE(condition) \
  if (!(condition)) return ::emu::xpu::Refuse(__FILE__, __LINE__, #condition);
#define WRAPPER_CHECK_CTX(ctx) EMU_REQUIRE((ctx) != nullptr)
// The kernel's own accesses are checked, which says more than the extent that a wrapper states.
#define WRAPPER_CHECK_PTR(ctx, T, count, pointer) EMU_REQUIRE((count) <= 0 || (pointer) != nullptr)
#define WRAPPER_CHECK_PTR_OR_NULL(ctx, T, count, pointer)
#define WRAPPER_CHECK_SHAPE(ctx, count, ...) EMU_REQUIRE((*(count) = ::emu::xpu::ElementsOf(__VA_ARGS__)) > 0)
#define WRAPPER_ASSERT_EQ(ctx, a, b) EMU_REQUIRE((a) == (b))
#define WRAPPER_ASSERT_NE(ctx, a, b) EMU_REQUIRE((a) != (b))
#define WRAPPER_ASSERT_GT(ctx, a, b) EMU_REQUIRE((a) > (b))
#define WRAPPER_ASSERT_GE(ctx, a, b) EMU_REQUIRE((a) >= (b))
#define WRAPPER_ASSERT_LT(ctx, a, b) EMU_REQUIRE((a) < (b))
#define WRAPPER_ASSERT_LE(ctx, a, b) EMU_REQUIRE((a) <= (b))
#define WRAPPER_ASSERT_SUCCESS(ctx, status) EMU_REQUIRE((status) == 0)
#define WRAPPER_ASSERT_WORKSPACE(ctx, pointer) EMU_REQUIRE((pointer) != nullptr)
#define WRAPPER_UNIMPLEMENTED(ctx) return ::emu::xpu::Refuse(__FILE__, __LINE__, "it has code for this device");
// These only write a log.
#define WRAPPER_DUMP(...)
#define WRAPPER_DUMP_FUNCTION(...)
#define WRAPPER_DUMP_FUNCTION_T1(...)
#define WRAPPER_DUMP_FUNCTION_T2(...)
#define WRAPPER_DUMP_FUNCTION_T3(...)
#define WRAPPER_DUMP_FUNCTION_T4(...)
#define WRAPPER_DUMP_PARAM1(...)
#define WRAPPER_DUMP_PARAM2(...)
#define WRAPPER_DUMP_PARAM3(...)
#define WRAPPER_DUMP_PARAM4(...)
#define WRAPPER_DUMP_PARAM5(...)
#define WRAPPER_DUMP_PARAM6(...)
