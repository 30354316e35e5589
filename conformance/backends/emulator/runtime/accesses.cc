// Checking each load, store, atomic and copy of a kernel.
//
// g++ calls the hooks at the end of this file, as it would call those of a kernel's AddressSanitizer.
#include <algorithm>
#include <cstring>

#include "checks.h"
#include "faults.h"
#include "races.h"
#include "threads.h"

namespace emu {
namespace {

constexpr size_t kWidestAccess = 16, kVectorAlignment = 64, kMostPendingCopies = 256;
constexpr uintptr_t kNearNull = 1 << 20;
constexpr unsigned kLoadsPerPoll = 1024;

// A hook runs before its store, and g++ gives none for a store that follows a load of the same place, as in `*p += 1`.
// So a write is recorded a little later, when the value shows whether there was one, and whether it changed anything.
struct Unsettled {
  Region* region;
  const char* address;
  size_t bytes;
  uint16_t site;
  bool is_store;
  char before[kWidestAccess];
};
constexpr unsigned kMostUnsettled = 16;
Unsettled unsettled[kMostUnsettled];
unsigned first_unsettled, next_unsettled;

const char* last_loaded;
unsigned loads_in_a_row;

const char* Bytes(const volatile void* address) { return static_cast<const char*>(const_cast<const void*>(address)); }

bool IsOnStack(const char* address) { return static_cast<size_t>(address - current->fiber->stack) < kStackBytes; }

bool IsUnchecked(const char* address) {
  if (!current || IsOnStack(address)) return true;
  return !is_watching || static_cast<size_t>(address - reinterpret_cast<const char*>(launch.body)) < launch.body->bytes;
}

bool Overlap(const char* one, size_t one_bytes, const char* other, size_t other_bytes) {
  return one < other + other_bytes && other < one + one_bytes;
}

const char* PartitionGuess() { return current->has_guessed_partition ? "partition" : ""; }

void RecordAndReport(Region& region, const char* address, size_t bytes, Stamp stamp) {
  if (region.space == Space::kLocal) return;
  if (const Stamp rival = Record(region, address, bytes, stamp); rival.time) {
    Report({"race", stamp, &region, address, bytes, rival, PartitionGuess()});
  }
}

void SettleOne() {
  const Unsettled& access = unsettled[first_unsettled++ % kMostUnsettled];
  const bool has_changed = std::memcmp(access.before, access.address, access.bytes);
  if (!has_changed && !access.is_store) return;
  // The hook of a later store to this place has the right line.
  for (unsigned later = first_unsettled; later != next_unsettled && !access.is_store; ++later) {
    const Unsettled& store = unsettled[later % kMostUnsettled];
    if (store.is_store && Overlap(store.address, store.bytes, access.address, access.bytes)) return;
  }
  if (has_changed) NoteProgress();
  // Many correct kernels let all threads write the same value.
  RecordAndReport(*access.region, access.address, access.bytes,
                  StampNow(has_changed ? kWrite : kIdleWrite, access.site));
}

void SettleLater(Region& region, const char* address, size_t bytes, uint16_t site, bool is_store) {
  if (next_unsettled - first_unsettled == kMostUnsettled) SettleOne();
  Unsettled& access = unsettled[next_unsettled++ % kMostUnsettled];
  access = {&region, address, bytes, site, is_store};
  std::memcpy(access.before, address, bytes);
}

// Reports an access that is not wholly inside its region. One that could harm other memory stops the launch.
void ReportOutside(Region* region, const char* address, size_t bytes, Stamp stamp, bool is_clipped) {
  const bool is_safe = region && (is_clipped || (address >= region->safe_from && address + bytes <= region->safe_to));
  region = region ? region : NearestRegion(address);
  const char* detail = reinterpret_cast<uintptr_t>(address) < kNearNull ? "null" : "";
  Report({"outside", stamp, region, address, bytes, {}, PartitionGuess(), detail, !is_safe});
}

void RequireFence(Region* region, const char* address, size_t bytes, Access access, const void* frame) {
  for (const PendingCopy& copy : current->fiber->copies) {
    if (region && region->space == Space::kLocal && region->name != copy.variable) continue;
    const bool changes_source = access != kRead && Overlap(address, bytes, copy.from, copy.bytes);
    if (changes_source || Overlap(address, bytes, copy.to, copy.bytes)) {
      Report({"unfenced", StampNow(access, SiteOf(frame)), region, address, bytes, copy.stamp, "fences"});
    }
  }
}

// Returns the region of an access that is inside it.
Region* Checked(const char* address, size_t bytes, Access access, const void* frame) {
  Region* region = RegionAt(address);
  if (region && region->space == Space::kStatic)
    bytes = std::min<size_t>(bytes, region->start + region->bytes - address);
  if (!region || !region->Holds(address, bytes)) {
    ReportOutside(region, address, bytes, StampNow(access, SiteOf(frame)), false);
    return nullptr;
  }
  if (region->is_on_host) Report({"host", StampNow(access, SiteOf(frame)), region, address, bytes});
  RequireFence(region, address, bytes, access, frame);
  return region->space == Space::kStatic && bytes > kWidestAccess ? nullptr : region;
}

// This is only a suspicion. A kernel may load what it never uses.
void NoteIfUnwritten(Region& region, const char* address, size_t bytes, const void* frame) {
  const bool starts_unwritten = region.space != Space::kTensor && region.space < Space::kGlobal;
  if (starts_unwritten && LooksUnwritten(address, bytes)) {
    Report({"unwritten", StampNow(kRead, SiteOf(frame)), &region, address, bytes});
  }
}

void PollIfRepeated(const char* address) {
  loads_in_a_row = address == last_loaded ? loads_in_a_row + 1 : 1;
  last_loaded = address;
  if (loads_in_a_row % kLoadsPerPoll == 0) Poll();
}

void Touch(const char* address, size_t bytes, Access access, const void* frame) {
  Region* region = bytes ? Checked(address, bytes, access, frame) : nullptr;
  if (!region) return;
  if (access == kRead) NoteIfUnwritten(*region, address, bytes, frame);
  if (region->space == Space::kLocal) return;
  const uint16_t site = SiteOf(frame);
  if (access == kRead) PollIfRepeated(address);
  // The thread's own write must be known before its read, or another's write of the same value would seem to race.
  if (access == kRead && Record(*region, address, bytes, StampNow(kRead, site)).time) {
    Settle();
    RecordAndReport(*region, address, bytes, StampNow(kRead, site));
  }
  if (bytes <= kWidestAccess) {
    SettleLater(*region, address, bytes, site, access == kWrite);
  } else if (access == kWrite) {
    // Its start shows whether it changes anything.
    SettleLater(*region, address, kWidestAccess, site, true);
    Record(*region, address + kWidestAccess, bytes - kWidestAccess, StampNow(kWrite, site));
  }
}

void RequireAlignment(const char* address, size_t alignment, const char* guess, const void* frame) {
  if (IsUnchecked(address) || reinterpret_cast<uintptr_t>(address) % alignment == 0) return;
  Report({"misaligned", StampNow(kRead, SiteOf(frame)), RegionAt(address), address, alignment, {}, guess});
}

// One end of a copy. `from` and `to` count the bytes of the copy that lie inside the region.
struct End {
  Region* region;
  size_t from, to;
};

// Returns whether the memory is of the kind that this end of a copy is for. A null region is on the stack.
bool Fits(const Region* region, bool is_global, Fenced by) {
  const Space space = region ? region->space : Space::kLocal;
  if (space == Space::kLocal) return !is_global && by & kLocalCopies;
  if (space == Space::kShared) return !is_global && by & kSharedCopies;
  return is_global || space == Space::kStatic;
}

End CopyEnd(const char* address, size_t bytes, Access access, bool is_global, Fenced by, const void* frame) {
  Region* region = IsUnchecked(address) ? nullptr : RegionAt(address);
  const Stamp stamp = StampNow(access, SiteOf(frame));
  if (is_watching && (region || IsOnStack(address)) && !Fits(region, is_global, by)) {
    Report({"direction", stamp, region, address, bytes});
  }
  RequireFence(region, address, bytes, access, frame);
  if (IsUnchecked(address) || (region && region->space == Space::kStatic)) return {nullptr, 0, bytes};
  if (!region || !region->Holds(address, bytes)) ReportOutside(region, address, bytes, stamp, true);
  if (region->is_on_host) Report({"host", stamp, region, address, bytes});
  const auto clipped = [&](const char* edge) {
    return static_cast<size_t>(std::clamp<ptrdiff_t>(edge - address, 0, bytes));
  };
  return {region, clipped(region->start), clipped(region->start + region->bytes)};
}

// Records each run of bytes that the copy changes, or leaves as they are.
void RecordCopied(Region& region, const char* to, const char* from, size_t bytes, uint16_t site) {
  const size_t step = size_t{1} << __builtin_ctzl((to - region.start) | bytes | 4);
  for (size_t start = 0, end; start < bytes; start = end) {
    const bool changes = std::memcmp(to + start, from + start, step);
    for (end = start + step; end < bytes && changes == !!std::memcmp(to + end, from + end, step);) end += step;
    RecordAndReport(region, to + start, end - start, StampNow(changes ? kWrite : kIdleWrite, site));
  }
}

}  // namespace

void Settle() {
  while (first_unsettled != next_unsettled) SettleOne();
}

void AtomicLoad(const volatile void* where, void* value, size_t bytes) {
  const char* address = Bytes(where);
  if (!IsUnchecked(address)) {
    PollIfRepeated(address);
    Settle();
    RequireAlignment(address, bytes, "", __builtin_frame_address(0));
    if (Region* region = Checked(address, bytes, kAtomic, __builtin_frame_address(0))) {
      NoteIfUnwritten(*region, address, bytes, __builtin_frame_address(0));
    }
    Acquire();
  }
  std::memcpy(value, address, bytes);
}

void AtomicStore(volatile void* where, const void* value, size_t bytes, bool may_be_read) {
  const char* address = Bytes(where);
  if (Region* region = IsUnchecked(address) ? nullptr : RegionAt(address); region && region->Holds(address, bytes)) {
    const bool changes = std::memcmp(address, value, bytes);
    if (changes) NoteProgress();
    RecordAndReport(*region, address, bytes,
                    StampNow(changes && !may_be_read ? kAtomic : kAtomicThatMayBeRead, EMU_SITE()));
    Release();
  }
  std::memcpy(const_cast<char*>(address), value, bytes);
}

// The data moves at once. A use before the fence is reported, so it need not also give wrong values.
void StartCopy(const volatile void* source, volatile void* destination, int64_t bytes, bool is_to_global, Fenced by) {
  if (bytes <= 0) return;
  Settle();
  const char *from = Bytes(source), *to = Bytes(destination);
  const void* frame = __builtin_frame_address(0);
  const End read = CopyEnd(from, bytes, kRead, !is_to_global, by, frame);
  const End written = CopyEnd(to, bytes, kWrite, is_to_global, by, frame);
  const uint16_t site = SiteOf(frame);
  if (read.region && read.from < read.to) {
    NoteIfUnwritten(*read.region, from + read.from, read.to - read.from, frame);
    RecordAndReport(*read.region, from + read.from, read.to - read.from, StampNow(kRead, site));
  }
  const size_t start = std::max(read.from, written.from), end = std::min(read.to, written.to);
  if (start < end) {
    const bool is_private = !written.region || written.region->space == Space::kLocal;
    if (!is_private) RecordCopied(*written.region, to + start, from + start, end - start, site);
    std::memmove(const_cast<char*>(to) + start, from + start, end - start);
  }
  auto& copies = current->fiber->copies;
  if (copies.size() == kMostPendingCopies) copies.erase(copies.begin());
  const Region* near = is_to_global ? read.region : written.region;
  copies.push_back({from, to, static_cast<size_t>(bytes), near ? near->name : nullptr, by, StampNow(kWrite, site)});
}

void Fence(Fenced which) {
  auto& copies = current->fiber->copies;
  const auto is_fenced = [&](const PendingCopy& copy) { return copy.by & which; };
  copies.erase(std::remove_if(copies.begin(), copies.end(), is_fenced), copies.end());
}

void RequireInside(const void* where, size_t bytes, bool is_written) {
  const char* address = Bytes(where);
  Region* region = is_watching && bytes ? RegionAt(address) : nullptr;
  if (region && region->space != Space::kStatic && !region->Holds(address, bytes)) {
    Report(
        {"runtime-call", StampNow(is_written ? kWrite : kRead, EMU_SITE()), region, address, bytes, {}, "", "", true});
  }
}

void RequireVectorAlignment(const volatile void* address) {
  RequireAlignment(Bytes(address), kVectorAlignment, "alignment", __builtin_frame_address(0));
}

void GuessPartition() { current->has_guessed_partition = true; }

// An XPU may copy to a variable that has stayed on the stack.
#define EMU_HOOK(address, bytes, access)                                       \
  if (!IsUnchecked(address)) {                                                 \
    Touch(address, bytes, access, __builtin_frame_address(0));                 \
  } else if (current && !current->fiber->copies.empty()) {                     \
    RequireFence(nullptr, address, bytes, access, __builtin_frame_address(0)); \
  }
#define EMU_HOOKS_OF(bytes)                                                                  \
  void __asan_load##bytes##_noabort(const char* address) { EMU_HOOK(address, bytes, kRead) } \
  void __asan_store##bytes##_noabort(const char* address) { EMU_HOOK(address, bytes, kWrite) }

extern "C" {

EMU_HOOKS_OF(1)
EMU_HOOKS_OF(2)
EMU_HOOKS_OF(4)
EMU_HOOKS_OF(8)
EMU_HOOKS_OF(16)
void __asan_loadN_noabort(const char* address, size_t bytes) { EMU_HOOK(address, bytes, kRead) }
void __asan_storeN_noabort(const char* address, size_t bytes) { EMU_HOOK(address, bytes, kWrite) }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

void* __wrap_memcpy(char* to, const char* from, size_t bytes) {
  EMU_HOOK(from, bytes, kRead)
  EMU_HOOK(to, bytes, kWrite)
  return std::memcpy(to, from, bytes);
}

void* __wrap_memset(char* to, int value, size_t bytes) {
  EMU_HOOK(to, bytes, kWrite)
  return std::memset(to, value, bytes);
}

void __ubsan_handle_divrem_overflow(const void*, uintptr_t, uintptr_t) {
  if (current) Report({"division", StampNow(kRead, EMU_SITE()), nullptr, nullptr, 0, {}, "", "", true});
}

struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t alignment_bits;
};

// A card needs no more alignment than that of its widest access.
void __ubsan_handle_type_mismatch_v1(const TypeMismatch* mismatch, const char* address) {
  RequireAlignment(address, std::min(size_t{1} << mismatch->alignment_bits, kWidestAccess), "",
                   __builtin_frame_address(0));
}

}  // extern "C"
}  // namespace emu
