// The pieces of memory that a kernel may touch, and who last touched each part of them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "emulator/device.h"

namespace emu {

enum Access : uint8_t {
  kRead,
  kWrite,
  kIdleWrite,  // of the value that was there already
  kAtomic,
  kAtomicThatMayBeRead,
};

// One access. A time of zero is before every launch.
struct Stamp {
  uint32_t time, block;
  uint16_t site, thread : 12, access : 4;
};

// A thread can race with at most one of two readers that are not ordered, so two are enough. Atomics are kept there
// too.
struct Cell {
  Stamp write, reads[2];
};

// Cells are as wide as the accesses to their page allow, and are made on first use.
class History {
 public:
  // Calls `visit(cell, offset, bytes)` for each cell of the range.
  template <typename Visit>
  void ForEach(size_t offset, size_t bytes, Visit visit) {
    for (const size_t end = offset + bytes; offset < end;) {
      const size_t stop = std::min(end, (offset / kPageBytes + 1) * kPageBytes);
      Page& page = PageFor(offset / kPageBytes, __builtin_ctzl(offset | stop | kWidestCell));
      for (const size_t width = size_t{1} << page.shift; offset < stop; offset += width) {
        visit(page.cells[offset % kPageBytes >> page.shift], offset, width);
      }
    }
  }

 private:
  static constexpr size_t kPageBytes = 1024, kWidestCell = 8;
  struct Page {
    int shift = 0;
    std::vector<Cell> cells;
  };

  Page& PageFor(size_t number, int shift) {
    if (number >= pages_.size()) pages_.resize(number + 1);
    Page& page = pages_[number];
    if (page.cells.empty() || shift < page.shift) Refine(page, shift);
    return page;
  }

  static void Refine(Page& page, int shift) {
    std::vector<Cell> cells(kPageBytes >> shift);
    for (size_t at = 0; at < cells.size() && !page.cells.empty(); ++at)
      cells[at] = page.cells[at >> (page.shift - shift)];
    page = {shift, std::move(cells)};
  }

  std::vector<Page> pages_;
};

struct Region {
  Space space;
  char* start;
  size_t bytes;
  const char* name;
  // Between these, an access outside the region harms nothing else, so the kernel can go on.
  const char *safe_from, *safe_to;
  int number = 0;  // of a tensor among the arguments, or of an allocation in its call
  bool is_on_host = false;
  uint32_t filled_at = 0;  // shared memory starts anew in each block
  History history;

  bool Holds(const char* address, size_t size) const { return address >= start && address + size <= start + bytes; }
  // It stays the same from call to call.
  std::string Key() const { return space == Space::kAllocation ? "#" + std::to_string(number) : name; }
};

// The region that an address is in or near. It is null for an address that is far from all.
Region* RegionAt(const char* address);
Region* NearestRegion(const char* address);
void SetDynamicSharedBytes(size_t bytes);
// What fresh memory holds, and whether some of these bytes still hold it.
void Fill(char* start, size_t bytes, const std::string& key);
bool LooksUnwritten(const char* address, size_t bytes);
// Reserves addresses, which take no memory until they are used.
char* Reserve(size_t bytes);

struct Tensor {
  char* start;
  size_t bytes;
  const char* buffer;
  size_t buffer_bytes;
  bool is_on_host;
};

// The regions whose keys are in `refilled`, each between spaces, start with `filling` in place of the usual poison.
void BeginRegions(const Tensor* tensors, int count, const char* refilled, uint16_t filling);
void EndRegions();
extern bool is_watching;

}  // namespace emu
