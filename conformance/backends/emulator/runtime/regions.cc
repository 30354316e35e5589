#include "regions.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <stdexcept>

#include "checks.h"
#include "threads.h"

namespace emu {

bool is_watching = false;

namespace {

// This is NaN as a half, a bfloat16 and a float, and is seldom a kernel's own value.
constexpr uint16_t kPoison = 0xFFC5;
constexpr size_t kAlignment = 256, kSharedGap = 1 << 20, kLocalGap = 1024, kMostDynamicShared = 256 << 10;
// An address that is further from a tensor need not be meant for it.
constexpr size_t kPage = 4096, kNearby = kPage;

std::deque<Region> tensors;
// By their first safe address. A stream's thread may free a tensor, so these have a lock.
std::map<const char*, Region> others;
std::recursive_mutex others_mutex;
int allocations_in_call;
std::string refilled_keys;
uint16_t other_filling;

constexpr int kRecent = 8;
Region* recent[kRecent];
unsigned next_recent;

void ForgetRecent() { std::fill_n(recent, kRecent, nullptr); }

size_t RoundUp(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }

Region& Add(Space space, char* start, size_t bytes, const char* name, size_t gap) {
  std::lock_guard lock(others_mutex);
  return others[start - gap] = Region{space, start, bytes, name, start - gap, start + bytes + gap};
}

Region& AddShared(size_t bytes, const char* name) {
  return Add(Space::kShared, Reserve(bytes + 2 * kSharedGap) + kSharedGap, bytes, name, kSharedGap);
}

Region& DynamicSharedRegion() {
  static Region& region = AddShared(kMostDynamicShared, "<dynamic>");
  return region;
}

void AddAllocation(char* start, size_t bytes, size_t gap) {
  Region& region = Add(Space::kAllocation, start, bytes, "<allocation>", gap);
  if (!is_watching) return;
  region.number = ++allocations_in_call;
  Fill(start, bytes, region.Key());
}

void Remove(const char* safe_from) {
  std::lock_guard lock(others_mutex);
  ForgetRecent();
  others.erase(safe_from);
}

size_t Distance(const Region& region, const char* address) {
  const char* end = region.start + region.bytes;
  return address < region.start ? region.start - address : address < end ? 0 : address - end + 1;
}

void KeepNearer(Region*& nearest, Region& region, const char* address) {
  if (!nearest || Distance(region, address) < Distance(*nearest, address)) nearest = &region;
}

// String literals and constant tables lie in the op's library, and the sizes of a launch in ours.
Region* StaticRegionAt(const char* address) {
  Dl_info library, ours;
  dladdr(&block_size, &ours);
  if (!dladdr(address, &library) || (library.dli_fbase != launch.library && library.dli_fbase != ours.dli_fbase))
    return nullptr;
  char* page = reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(address) / kPage * kPage);
  return &Add(Space::kStatic, page, kPage, "<static>", 0);
}

Region* Search(const char* address) {
  for (Region& tensor : tensors) {
    if (address >= tensor.safe_from && address < tensor.safe_to) return &tensor;
  }
  std::lock_guard lock(others_mutex);
  const auto after = others.upper_bound(address);
  if (after != others.begin() && address < std::prev(after)->second.safe_to) return &std::prev(after)->second;
  return StaticRegionAt(address);
}

Region* Refreshed(Region* region) {
  if (region && region->space == Space::kShared && region->filled_at != launch.block_started_at) {
    region->filled_at = launch.block_started_at;
    Fill(region->start, region->bytes, region->name);
  }
  return region;
}

}  // namespace

char* Reserve(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  return static_cast<char*>(start);
}

Region* RegionAt(const char* address) {
  if (!current) return Search(address);
  Fiber& fiber = *current->fiber;
  if (static_cast<size_t>(address - fiber.room_for_locals) < kLocalBytes) {
    Region* nearest = nullptr;
    for (Region& local : fiber.locals) {
      if (local.Holds(address, 1)) return &local;
      KeepNearer(nearest, local, address);
    }
    return nearest;
  }
  for (Region* region : recent) {
    if (region && region->Holds(address, 1)) return Refreshed(region);
  }
  return recent[next_recent++ % kRecent] = Refreshed(Search(address));
}

Region* NearestRegion(const char* address) {
  Region* nearest = nullptr;
  for (Region& tensor : tensors) KeepNearer(nearest, tensor, address);
  for (auto& [_, region] : others) {
    if (region.number) KeepNearer(nearest, region, address);
  }
  return nearest && Distance(*nearest, address) < kNearby ? nearest : nullptr;
}

void Fill(char* start, size_t bytes, const std::string& key) {
  const bool is_other = !refilled_keys.empty() && refilled_keys.find(" " + key + " ") != std::string::npos;
  const uint16_t pattern = is_other ? other_filling : kPoison;
  std::fill_n(reinterpret_cast<uint16_t*>(start), bytes / 2, pattern);
  if (bytes % 2) start[bytes - 1] = static_cast<char>(pattern);
}

bool LooksUnwritten(const char* address, size_t bytes) {
  const uint16_t twice[] = {kPoison, kPoison, kPoison};
  const size_t step = bytes % 4 == 0 ? 4 : bytes % 2 == 0 ? 2 : 1;
  for (const char* piece = address; piece < address + bytes; piece += step) {
    const char* poison = reinterpret_cast<const char*>(twice) + reinterpret_cast<uintptr_t>(piece) % 2;
    if (*piece == *poison && !std::memcmp(piece, poison, step)) return true;
  }
  return false;
}

void Poison(void* value, size_t bytes) { Fill(static_cast<char*>(value), bytes, ""); }

Local::Local(const volatile void* declared, size_t bytes, Start start, const char* name)
    : address(const_cast<void*>(declared)), is_moved(false) {
  if (!current || start == Start::kLeftInPlace) return;
  Fiber& fiber = *current->fiber;
  char* room = fiber.room_for_locals;
  const size_t used = fiber.locals.empty() ? 0 : fiber.locals.back().start + 2 * fiber.locals.back().bytes - room;
  const size_t offset = RoundUp(used + kLocalGap, 64);
  if (offset + bytes > kLocalBytes) return;
  fiber.locals.push_back(Region{Space::kLocal, room + offset, bytes, name, room, room + kLocalBytes});
  start == Start::kUnwritten ? Fill(room + offset, bytes, name) : void(std::memcpy(room + offset, address, bytes));
  address = room + offset;
  is_moved = true;
}

Local::~Local() {
  if (is_moved) current->fiber->locals.pop_back();
}

void* Shared(size_t bytes, const char* name) { return AddShared(bytes, name).start; }

void* Global(const volatile void* declared, size_t bytes, const char* name) {
  char* start = Add(Space::kGlobal, Reserve(bytes + 2 * kSharedGap) + kSharedGap, bytes, name, kSharedGap).start;
  return std::memcpy(start, const_cast<const void*>(declared), bytes);
}

void SetDynamicSharedBytes(size_t bytes) { DynamicSharedRegion().bytes = bytes; }

void* DynamicShared() { return DynamicSharedRegion().start; }

void* Allocate(size_t bytes) {
  char* block = static_cast<char*>(std::aligned_alloc(kAlignment, RoundUp(bytes, kAlignment) + 2 * kPage));
  if (!block) throw std::bad_alloc();
  AddAllocation(block + kPage, bytes, kPage);
  return block + kPage;
}

void Free(void* address) {
  if (!address) return;
  Remove(static_cast<char*>(address) - kPage);
  std::free(static_cast<char*>(address) - kPage);
}

void BeginRegions(const Tensor* given, int count, const char* refilled, uint16_t filling) {
  for (int number = 0; number < count; ++number) {
    const Tensor& each = given[number];
    tensors.push_back(Region{Space::kTensor, each.start, each.bytes, "<tensor>", each.buffer,
                             each.buffer + each.buffer_bytes, number, each.is_on_host});
  }
  refilled_keys = refilled;
  other_filling = filling;
  allocations_in_call = 0;
  is_watching = true;
}

void EndRegions() {
  std::lock_guard lock(others_mutex);
  is_watching = false;
  ForgetRecent();
  tensors.clear();
  for (auto& [_, region] : others) {
    region.history = {};
    region.filled_at = region.number = 0;
  }
}

// The plug-in of `paddle:sim` tells of each allocation here. A size of zero frees it.
extern "C" void emu_note_allocation(char* start, size_t bytes) {
  bytes ? AddAllocation(start, bytes, 0) : Remove(start);
}

}  // namespace emu
