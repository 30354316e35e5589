// What rewritten sources and the stand-in headers ask of the emulator's runtime.
#pragma once

#include <cstddef>
#include <cstdint>

// For code that touches only its own arguments, which need no check.
#define EMU_UNWATCHED __attribute__((no_sanitize("kernel-address", "alignment")))

namespace emu {

enum class Dialect { kCuda, kXpu };

struct Index {
  // To CUDA's `uint3` or `dim3`.
  template <typename Other, typename = decltype(Other::z)>
  operator Other() const {
    return {x, y, z};
  }
  unsigned x, y, z;
};

// Of the thread that is running. An XPU's core is a thread, and its cluster is a block.
extern Index thread_index, block_index, block_size, grid_size;

// Launches

struct Body {
  virtual void Run() const = 0;
  virtual ~Body() = default;
  size_t bytes = 0;
};

template <typename Closure>
struct BodyOf : Body {
  explicit BodyOf(const Closure& given) : closure(given) { bytes = sizeof(*this); }
  // A thread may change its arguments, so each gets a copy.
  void Run() const override { Closure{closure}(); }
  Closure closure;
};

void HoldForLaunch(Body* body);

// A call of a `__global__` function only binds its arguments. `Launch` then runs it.
template <typename Closure>
void Bind(const Closure& closure) {
  HoldForLaunch(new BodyOf<Closure>(closure));
}

// Returns false if a card would refuse the launch.
bool Launch(Dialect dialect, Index grid, Index block, size_t dynamic_shared_bytes);
void AllowMoreSharedMemory();
// Work on any stream but the caller's races with the caller's own, unless the op has waited for that.
void UseStream(void* stream);
void WaitForCallersStream();
inline void* CallersStream() { return reinterpret_cast<void*>(uintptr_t{1} << 12); }
// A thread has come to the kernel's closing brace, and not to a `return`.
void ReachEnd();
[[noreturn]] void NotModelled(const char* what);
[[noreturn]] void FailAssertion(const char* condition, const char* file, unsigned line, const char* function);

// A stopped launch ends the op with an exception. Paddle aborts on any but its own.
extern void (*throw_error)(const char* message);

// Synchronisation

struct Exchanged {
  uint64_t value;    // that of the source lane
  uint32_t lanes;    // those that took part
  uint32_t nonzero;  // those of them that gave a value other than zero
};

// Returns how many threads came with a true `vote`.
int Barrier(bool vote = false);
Exchanged Exchange(uint32_t mask, uint64_t value, int source_lane);
uint32_t ActiveLanes();
int Lane();
void ThreadFence();

// Memory

enum class Space { kTensor, kAllocation, kShared, kLocal, kGlobal, kStatic };
enum class Start { kUnwritten, kAsDeclared, kLeftInPlace };

// Moves a local variable to where there is room around it, for as long as it is in scope.
struct Local {
  Local(const volatile void* declared, size_t bytes, Start start, const char* name);
  ~Local();
  void* address;
  bool is_moved;
};

void* Shared(size_t bytes, const char* name);
void* DynamicShared();
void* Global(const volatile void* declared, size_t bytes, const char* name);
void* Allocate(size_t bytes);
void Free(void* address);
// For a copy or a fill that the host asks for. An address that is in no tensor is taken to be the host's.
void RequireInside(const void* address, size_t bytes, bool is_written);
// Fills a value that the vendor leaves undefined.
void Poison(void* value, size_t bytes);

void AtomicLoad(const volatile void* address, void* value, size_t bytes);
// A plain read before a compare-and-swap, a minimum or a maximum is a usual shortcut, and no race.
void AtomicStore(volatile void* address, const void* value, size_t bytes, bool may_be_read);

// The XPU's copies

enum Fenced { kLocalCopies = 1, kSharedCopies = 2, kAllCopies = 3 };

void StartCopy(const volatile void* from, volatile void* to, int64_t bytes, bool is_to_global, Fenced by);
void Fence(Fenced which);
void RequireVectorAlignment(const volatile void* address);
// The range that this core got from `partition` rests on a guess.
void GuessPartition();

// Numbers with fewer bits than a float

struct FloatFormat {
  int exponent_bits, mantissa_bits;
  bool has_infinity, saturates;
};

float Decode(uint32_t bits, FloatFormat format);
uint32_t Encode(double value, FloatFormat format);

// Of the device that the op's tensors are on.
int DeviceNumber();
// A process may hold several builds of one op, and a framework takes each name only once.
const char* UniqueName(const char* name);

}  // namespace emu
