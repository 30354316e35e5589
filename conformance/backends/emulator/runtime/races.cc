#include "races.h"

#include <unordered_map>

#include "checks.h"
#include "threads.h"

namespace emu {
namespace {

// Accesses before these times are released. The keys are a thread of a block, or all of a block.
std::unordered_map<uint64_t, uint32_t> released_at;
constexpr uint32_t kWholeBlock = UINT32_MAX;
bool block_has_fenced, block_has_acquired;

uint64_t KeyOf(uint32_t block, uint32_t thread) { return uint64_t{block} << 32 | thread; }

bool IsReleased(const Stamp& earlier) {
  for (const uint32_t thread : {uint32_t{earlier.thread}, kWholeBlock}) {
    const auto found = released_at.find(KeyOf(earlier.block, thread));
    if (found != released_at.end() && earlier.time < found->second) return true;
  }
  return false;
}

bool IsOrdered(const Stamp& earlier, Space space) {
  if (earlier.time < launch.block_started_at) {
    if (earlier.time < launch.launched_at || space == Space::kShared) return true;
  } else if (earlier.thread == current->number || earlier.time < launch.barrier_at) {
    return true;
  } else if (earlier.thread / kWarpSize == current->number / kWarpSize) {
    if (earlier.time < current->has_seen[earlier.thread % kWarpSize]) return true;
  }
  return block_has_acquired && IsReleased(earlier);
}

bool Conflict(unsigned earlier, unsigned later) {
  switch (later) {
    case kRead:
      return earlier == kWrite || earlier == kAtomic;
    case kAtomic:
      return earlier != kAtomic && earlier != kAtomicThatMayBeRead;
    case kAtomicThatMayBeRead:
      return earlier == kWrite || earlier == kIdleWrite;
    default:
      return later == kWrite;
  }
}

}  // namespace

Stamp Record(Region& region, const char* address, size_t bytes, Stamp stamp) {
  Stamp rival{};
  current->has_worked = true;
  region.history.ForEach(address - region.start, bytes, [&](Cell& cell, size_t, size_t) {
    for (const Stamp& earlier : {cell.write, cell.reads[0], cell.reads[1]}) {
      if (!rival.time && Conflict(earlier.access, stamp.access) && !IsOrdered(earlier, region.space)) rival = earlier;
    }
    if (stamp.access == kWrite || stamp.access == kIdleWrite) {
      // Writing a value twice does not take back the first write.
      const bool follows_own_write = cell.write.time >= launch.barrier_at && cell.write.thread == stamp.thread;
      if (stamp.access == kWrite || !follows_own_write) cell.write = stamp;
    } else {
      cell.reads[IsOrdered(cell.reads[0], region.space) ? 0 : 1] = stamp;
    }
  });
  return rival;
}

void Release() {
  if (!block_has_fenced) return;
  released_at[KeyOf(launch.block, current->number)] = ++launch.now;
  released_at[KeyOf(launch.block, kWholeBlock)] = launch.barrier_at;
}

void Acquire() { block_has_acquired = !released_at.empty(); }

void ThreadFence() { block_has_fenced = true; }

void StartOrdering() {
  released_at.clear();
  launch.launched_at = ++launch.now;
}

void StartBlockOrdering() {
  block_has_fenced = block_has_acquired = false;
  launch.block_started_at = launch.barrier_at = ++launch.now;
}

}  // namespace emu
