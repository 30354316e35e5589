// The state of a launch, which the scheduler keeps and the checks read.
#pragma once

#include <setjmp.h>

#include <string>
#include <vector>

#include "emulator/device.h"
#include "regions.h"

namespace emu {

constexpr int kWarpSize = 32;

// An XPU's copy that no fence has completed.
struct PendingCopy {
  const char *from, *to;
  size_t bytes;
  const char* variable;  // the name of its local end, whose memory another variable may get later
  Fenced by;
  Stamp stamp;
};

// What a thread needs only between its start and its end.
struct Fiber {
  jmp_buf context;
  char *stack, *room_for_locals;
  std::vector<Region> locals;
  std::vector<PendingCopy> copies;
};
constexpr size_t kStackBytes = 1 << 20, kLocalBytes = 2 << 20;

struct Thread {
  enum State { kReady, kAtBarrier, kAtExchange, kDone };

  Fiber* fiber = nullptr;
  uint32_t number = 0;  // in its block
  State state = kReady;
  uint16_t waits_at = 0;  // a site
  bool has_reached_end = false, has_worked = false, has_guessed_partition = false;
  // Its part in an exchange. A mask of zero asks which lanes are active.
  uint32_t mask = 0;
  uint64_t offered = 0;
  int source_lane = 0;
  Exchanged exchanged{};
  // By lane of its warp, the time before which that lane's accesses are ordered before its own.
  uint32_t has_seen[kWarpSize] = {};
};

struct LaunchState {
  Dialect dialect;
  const Body* body;
  const char* library;  // where the kernel's code is loaded
  bool has_launched;    // in this call
  bool has_waited;      // for the caller's stream
  uint32_t block;       // counted through the whole grid
  // Time passes only at synchronisation. Blocks run one after another, so a time also tells the block.
  uint32_t now = 1, launched_at, block_started_at, barrier_at;
};

extern LaunchState launch;
// Null in host code.
extern Thread* current;

// Lets the block's other threads run, as this one seems to wait for them.
void Poll();
void NoteProgress();
// Ends the launch, as the kernel cannot safely go on. The op then throws.
[[noreturn]] void Stop(const std::string& reason);
void StartSchedules(uint64_t seed, bool may_launch);

}  // namespace emu
