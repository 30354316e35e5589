// Running a launch: one block after another, and each thread as a fiber, in a seeded order.
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>

#include "checks.h"
#include "faults.h"
#include "threads.h"

namespace emu {

Index thread_index, block_index, block_size, grid_size;
LaunchState launch;
Thread* current;
void (*throw_error)(const char*) = [](const char* message) { throw std::runtime_error(message); };

namespace {

constexpr size_t kUsualSharedBytes = 48 << 10, kMostSharedBytes = 227 << 10;
constexpr unsigned kMostIdlePolls = 1 << 14;

std::unique_ptr<Body> held;
std::mt19937_64 schedules;
bool may_launch = true, allows_more_shared_memory;

jmp_buf scheduler;
std::vector<std::unique_ptr<Fiber>> idle_fibers;
std::vector<Thread> threads;
std::deque<Thread*> ready;
std::string stop_reason;
unsigned idle_polls;
int votes, votes_at_last_barrier;

Index IndexOf(uint64_t number, Index size) {
  return {unsigned(number % size.x), unsigned(number / size.x % size.y), unsigned(number / size.x / size.y)};
}

uint64_t CountOf(Index size) { return uint64_t{size.x} * size.y * size.z; }

const char* BarrierGuess() { return launch.dialect == Dialect::kXpu ? "barriers" : ""; }

// `swapcontext` makes a system call each time, so a context only starts a fiber, and `_longjmp` switches.
void Suspend() {
  Settle();
  if (!_setjmp(current->fiber->context)) _longjmp(scheduler, 1);
}

[[noreturn]] void RunThreads() {
  while (true) {
    launch.body->Run();
    current->state = Thread::kDone;
    Suspend();
  }
}

[[noreturn]] void StartFiber() {
  Fiber* fiber = current->fiber = new Fiber{{}, Reserve(kStackBytes), Reserve(kLocalBytes)};
  mprotect(fiber->stack, sysconf(_SC_PAGESIZE), PROT_NONE);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber->stack, 0, kStackBytes};
  makecontext(&context, RunThreads, 0);
  setcontext(&context);
  std::abort();
}

void Resume(Thread& thread) {
  current = &thread;
  thread_index = IndexOf(thread.number, block_size);
  if (!thread.fiber && !idle_fibers.empty()) {
    thread.fiber = idle_fibers.back().release();
    idle_fibers.pop_back();
  }
  if (!_setjmp(scheduler)) thread.fiber ? _longjmp(thread.fiber->context, 1) : StartFiber();
  if (current->state == Thread::kDone) {
    current->fiber->copies.clear();
    idle_fibers.emplace_back(std::exchange(current->fiber, nullptr));
    idle_polls = 0;
  }
  current = nullptr;
}

// The fibers of a stopped launch are in the middle of their work, so they cannot be used again.
void AbandonThreads() {
  for (Thread& thread : threads) {
    if (const std::unique_ptr<Fiber> fiber{std::exchange(thread.fiber, nullptr)}) {
      munmap(fiber->stack, kStackBytes);
      munmap(fiber->room_for_locals, kLocalBytes);
    }
  }
  ready.clear();
}

void Wake(Thread& thread) {
  thread.state = Thread::kReady;
  ready.push_back(&thread);
}

// `std::shuffle` gives another order with another C++ library.
template <typename Items>
void Shuffle(Items& items) {
  for (size_t count = items.size(); count > 1; --count) std::swap(items[count - 1], items[schedules() % count]);
}

Stamp StampOf(const Thread& thread) {
  return {launch.now, launch.block, thread.waits_at, uint16_t(thread.number), kRead};
}

Thread* WarpOf(const Thread& thread) { return &threads[thread.number / kWarpSize * kWarpSize]; }

template <typename Test>
uint32_t LanesWhere(const Thread& member, Test test) {
  Thread* warp = WarpOf(member);
  uint32_t lanes = 0;
  for (int lane = 0; lane < kWarpSize && warp->number + lane < threads.size(); ++lane)
    lanes |= uint32_t{test(warp[lane])} << lane;
  return lanes;
}

template <typename Visit>
void ForLanes(uint32_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(__builtin_ctz(lanes));
}

uint32_t LanesWaitingWith(const Thread& thread) {
  return LanesWhere(thread, [&](const Thread& other) {
    return other.state == Thread::kAtExchange && other.mask == thread.mask &&
           (thread.mask || other.waits_at == thread.waits_at);
  });
}

// Lanes that have exited are not waited for.
uint32_t LanesAwaitedBy(const Thread& thread) {
  const auto is_elsewhere = [&](const Thread& other) {
    return other.state != Thread::kDone && (other.state != Thread::kAtExchange || other.mask != thread.mask);
  };
  return thread.mask & LanesWhere(thread, is_elsewhere);
}

void CompleteExchange(const Thread& member) {
  Thread* warp = WarpOf(member);
  const uint32_t lanes = LanesWaitingWith(member);
  uint32_t nonzero = 0, seen[kWarpSize] = {};
  ++launch.now;
  ForLanes(lanes, [&](int lane) {
    nonzero |= uint32_t{warp[lane].offered != 0} << lane;
    for (int other = 0; other < kWarpSize && ~lanes; ++other)
      seen[other] = std::max(seen[other], warp[lane].has_seen[other]);
    seen[lane] = launch.now;
  });
  ForLanes(lanes, [&](int lane) {
    Thread& thread = warp[lane];
    thread.exchanged = {lanes >> thread.source_lane & 1 ? warp[thread.source_lane].offered : 0, lanes, nonzero};
    if (thread.mask) std::copy_n(seen, kWarpSize, thread.has_seen);
    Wake(thread);
  });
}

// Returns whether any thread was waiting in its warp. If all such wait in vain, one group goes on after a report.
bool CompleteExchanges() {
  const Thread* stuck = nullptr;
  for (const Thread& thread : threads) {
    if (thread.state == Thread::kAtExchange) LanesAwaitedBy(thread) ? void(stuck = &thread) : CompleteExchange(thread);
  }
  if (ready.empty() && stuck) {
    const Thread& absent = WarpOf(*stuck)[__builtin_ctz(LanesAwaitedBy(*stuck))];
    Report({"absent-lane", StampOf(*stuck), nullptr, nullptr, 0, StampOf(absent)});
    CompleteExchange(*stuck);
  }
  return !ready.empty();
}

// A card does not wait for a thread that has returned. One that went round the barrier breaks CUDA's rules.
// Kernels for the XPU let a core with no work do that.
bool HasSkippedBarrier(const Thread& thread) {
  return thread.has_reached_end && (thread.has_worked || launch.dialect == Dialect::kCuda);
}

bool CompleteBarrier() {
  const auto waits = [](const Thread& thread) { return thread.state == Thread::kAtBarrier; };
  const auto first = std::find_if(threads.begin(), threads.end(), waits);
  if (first == threads.end()) return false;
  for (Thread& thread : threads) {
    const char* kind = waits(thread) ? (thread.waits_at == first->waits_at ? nullptr : "other-barrier")
                                     : (HasSkippedBarrier(thread) ? "skipped-barrier" : nullptr);
    if (kind) Report({kind, StampOf(*first), nullptr, nullptr, 0, StampOf(thread), BarrierGuess()});
    if (waits(thread)) Wake(thread);
  }
  Shuffle(ready);
  launch.barrier_at = ++launch.now;
  votes_at_last_barrier = std::exchange(votes, 0);
  return true;
}

void RunBlock(uint32_t block) {
  launch.block = block;
  block_index = IndexOf(block, grid_size);
  StartBlockOrdering();
  threads.assign(CountOf(block_size), Thread{});
  for (uint32_t number = 0; number < threads.size(); ++number) {
    threads[number].number = number;
    Wake(threads[number]);
  }
  Shuffle(ready);
  votes = idle_polls = 0;
  while (stop_reason.empty() && (!ready.empty() || CompleteExchanges() || CompleteBarrier())) {
    Thread* next = ready.front();
    ready.pop_front();
    Resume(*next);
  }
}

const char* WhyRefused(Dialect dialect, Index grid, Index block, size_t shared_bytes) {
  if (dialect == Dialect::kXpu) return block.x > 64 ? "a cluster has only 64 cores" : nullptr;
  if (CountOf(block) > 1024 || block.z > 64) return "a block may have 1,024 threads, and 64 along z";
  if (grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX)
    return "a grid may have 65,535 blocks along y and z";
  if (shared_bytes > kMostSharedBytes) return "no card gives a block that much shared memory";
  if (shared_bytes > kUsualSharedBytes && !allows_more_shared_memory)
    return "over 48 KiB of shared memory need cudaFuncSetAttribute";
  return nullptr;
}

}  // namespace

void StartSchedules(uint64_t seed, bool may) {
  schedules.seed(seed);
  may_launch = may;
}

void HoldForLaunch(Body* body) {
  if (current) NotModelled("a launch from a kernel");
  held.reset(body);
}

bool Launch(Dialect dialect, Index grid, Index block, size_t dynamic_shared_bytes) {
  const std::unique_ptr<Body> body = std::move(held);
  launch.dialect = dialect, launch.body = body.get(), launch.has_launched = true;
  grid_size = grid, block_size = block;
  if (!may_launch) Report({"no-cpu-code", StampNow(kRead, EMU_SITE()), nullptr, nullptr, 0, {}, "", "", true});
  if (const char* reason = WhyRefused(dialect, grid, block, dynamic_shared_bytes)) {
    Report({"refused-launch", StampNow(kRead, EMU_SITE()), nullptr, nullptr, 0, {}, "", reason, true});
  }
  if (!CountOf(grid) || !CountOf(block)) return false;
  SetDynamicSharedBytes(dynamic_shared_bytes);
  StartOrdering();
  std::vector<uint32_t> blocks(CountOf(grid));
  std::iota(blocks.begin(), blocks.end(), 0);
  Shuffle(blocks);
  for (size_t at = 0; at < blocks.size() && stop_reason.empty(); ++at) RunBlock(blocks[at]);
  if (stop_reason.empty()) return true;
  AbandonThreads();
  Stop(std::exchange(stop_reason, ""));
}

void AllowMoreSharedMemory() { allows_more_shared_memory = true; }

void ReachEnd() { current->has_reached_end = true; }

void Stop(const std::string& reason) {
  if (!current) throw_error(reason.c_str());
  stop_reason = reason;
  Suspend();
  std::abort();
}

void NotModelled(const char* what) {
  Report({"not-modelled", StampNow(kRead, EMU_SITE()), nullptr, nullptr, 0, {}, "", what, true});
  std::abort();
}

void FailAssertion(const char* condition, const char* file, unsigned line, const char*) {
  Stop(std::string(file) + ":" + std::to_string(line) + ": the kernel's assertion failed: " + condition);
}

void NoteProgress() { idle_polls = 0; }

void Poll() {
  if (++idle_polls > kMostIdlePolls && CountOf(grid_size) > 1) NotModelled("a block that waits for another block");
  ready.push_back(current);
  Suspend();
}

int Barrier(bool vote) {
  votes += vote;
  current->waits_at = EMU_SITE();
  current->state = Thread::kAtBarrier;
  Suspend();
  return votes_at_last_barrier;
}

int Lane() { return current->number % kWarpSize; }

Exchanged Exchange(uint32_t mask, uint64_t value, int source_lane) {
  Thread& self = *current;
  self.waits_at = EMU_SITE();
  if (!(mask >> Lane() & 1)) {
    Report({"lane-not-in-mask", StampOf(self)});
    return {value, 0, 0};
  }
  self.mask = mask, self.offered = value, self.source_lane = source_lane;
  self.state = Thread::kAtExchange;
  Suspend();
  if (!(self.exchanged.lanes >> source_lane & 1)) {
    static const Region lanes{Space::kLocal, nullptr, 0, "<lane>"};
    Report({"unwritten", StampOf(self), &lanes, nullptr, 0, {}, "", std::to_string(source_lane)});
    Fill(reinterpret_cast<char*>(&self.exchanged.value), sizeof(uint64_t), lanes.name);
  }
  return self.exchanged;
}

uint32_t ActiveLanes() {
  current->waits_at = EMU_SITE();
  current->mask = current->source_lane = 0;
  current->state = Thread::kAtExchange;
  Suspend();
  return current->exchanged.lanes;
}

}  // namespace emu
