// While an op runs, torch takes its memory from the emulator, which then knows each new tensor's extent.
#include <c10/core/CPUAllocator.h>

#include "emulator/device.h"

namespace {

struct WatchedAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* memory = bytes ? emu::Allocate(bytes) : nullptr;
    return {memory, memory, emu::Free, c10::Device(c10::DeviceType::CPU)};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

WatchedAllocator watched;
c10::Allocator* usual;

}  // namespace

extern "C" void emu_watch_allocations(bool is_on) {
  if (is_on) usual = c10::GetCPUAllocator();
  c10::SetCPUAllocator(is_on ? &watched : usual);
}
