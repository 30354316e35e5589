// `paddle:sim`: a Paddle CustomDevice plug-in that emulates two accelerators.
//
// Each allocation is a mapping of its own that ends against an inaccessible page. A thread does each device's work.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "conformance_sim.h"
#include "paddle/phi/backends/device_ext.h"

namespace {

constexpr size_t kDevices = 2;
#ifdef __SANITIZE_ADDRESS__
// The sanitizer watches the heap to the byte, which does more than a page can.
constexpr bool kOnHeap = true;
#else
constexpr bool kOnHeap = false;
#endif
constexpr size_t kAlignment = 16;
// Device memory does not start out as zeros. The bytes around an allocation must keep this value.
constexpr char kFresh = '\xCD';
constexpr size_t kGuardBytes = 256;
constexpr size_t kMemory = size_t{16} << 30;

class Stream {
 public:
  Stream() { std::thread([this] { Serve(); }).detach(); }

  void Enqueue(std::function<void()> work) {
    std::lock_guard<std::mutex> lock(mutex_);
    queue_.push_back(std::move(work));
    changed_.notify_all();
  }

  bool Idle() {
    std::lock_guard<std::mutex> lock(mutex_);
    return queue_.empty();
  }

  void Wait() {
    std::unique_lock<std::mutex> lock(mutex_);
    // Finished work can drop the last reference to a tensor, which frees it from this very thread.
    if (std::this_thread::get_id() != thread_) changed_.wait(lock, [this] { return queue_.empty(); });
  }

 private:
  void Serve() {
    std::unique_lock<std::mutex> lock(mutex_);
    thread_ = std::this_thread::get_id();
    while (true) {
      changed_.wait(lock, [this] { return !queue_.empty(); });
      std::function<void()> work = std::move(queue_.front());
      lock.unlock();
      work();
      lock.lock();
      queue_.pop_front();
      changed_.notify_all();
      lock.unlock();
      work = nullptr;
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  std::thread::id thread_;
};

// One queue per device, behind every handle. It is never destroyed, because its thread runs until the process ends.
Stream& StreamOf(const C_Device device) {
  static Stream* streams = new Stream[kDevices];
  return streams[device->id];
}

// Copies that count as still on their way, until the op waits for something. Only the calling thread uses these.
std::vector<std::pair<char*, size_t>> late_copies;
C_Stream stream_of_the_latest_copy;

class Handle : public conformance::SimStream {
 public:
  explicit Handle(Stream& queue) : queue_(queue) {}

  void Enqueue(std::function<void()> work) override {
    if (late_copies.empty() || reinterpret_cast<C_Stream>(this) == stream_of_the_latest_copy) {
      return queue_.Enqueue(std::move(work));
    }
    // Nothing orders this stream after the copies, so its work comes first.
    queue_.Enqueue([copies = late_copies, work = std::move(work)] {
      std::vector<std::vector<char>> contents;
      for (auto [start, size] : copies) contents.emplace_back(start, start + size), std::memset(start, 0, size);
      work();
      for (size_t at = 0; at < copies.size(); ++at) std::memcpy(copies[at].first, contents[at].data(), copies[at].second);
    });
  }

 private:
  Stream& queue_;
};

// A stream's thread may free a tensor, also while the process ends.
struct Allocations {
  std::mutex mutex;
  std::map<char*, size_t> sizes;
  std::vector<std::array<size_t, 3>> overruns;  // the address, the size, and whether it is past the end
}& allocations = *new Allocations;

thread_local int current_device = 0;
// The emulator of device sources hears of each allocation. A size of zero frees it.
void (*tell)(void* start, size_t size) = [](void*, size_t) {};

size_t RoundUp(size_t size, size_t multiple) { return (size + multiple - 1) / multiple * multiple; }

size_t Page() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

size_t UsableFor(size_t size) { return RoundUp(kGuardBytes + RoundUp(size, kAlignment), Page()); }

void NoteOverruns(char* start, size_t size) {
  const auto has_changed = [](char* from, char* to) {
    const bool is_whole = std::all_of(from, to, [](char each) { return each == kFresh; });
    return std::fill(from, to, kFresh), !is_whole;
  };
  const bool is_past = has_changed(start + size, start + RoundUp(size, kAlignment));
  if (has_changed(start - kGuardBytes, start) || is_past) {
    allocations.overruns.push_back({reinterpret_cast<size_t>(start), size, is_past});
  }
}

C_Status Allocate(const C_Device, void** pointer, size_t size) {
  if (kOnHeap) return (*pointer = std::malloc(size)) ? C_SUCCESS : C_FAILED;
  const size_t usable = UsableFor(size);
  void* mapping = mmap(nullptr, usable + 2 * Page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return C_FAILED;
  char* start = static_cast<char*>(mapping) + Page();
  if (mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) return C_FAILED;
  std::memset(start, kFresh, usable);
  *pointer = start + usable - RoundUp(size, kAlignment);
  tell(*pointer, size);
  std::lock_guard<std::mutex> lock(allocations.mutex);
  allocations.sizes[static_cast<char*>(*pointer)] = size;
  return C_SUCCESS;
}

C_Status Free(const C_Device device, void* pointer, size_t size) {
  StreamOf(device).Wait();
  if (kOnHeap) return std::free(pointer), C_SUCCESS;
  tell(pointer, 0);
  std::lock_guard<std::mutex> lock(allocations.mutex);
  NoteOverruns(static_cast<char*>(pointer), size);
  allocations.sizes.erase(static_cast<char*>(pointer));
  const size_t usable = UsableFor(size);
  char* start = static_cast<char*>(pointer) + RoundUp(size, kAlignment) - usable;
  return munmap(start - Page(), usable + 2 * Page()) == 0 ? C_SUCCESS : C_FAILED;
}

C_Status Wait(const C_Device device) {
  late_copies.clear();
  StreamOf(device).Wait();
  return C_SUCCESS;
}

// Copies finish before they return, so that an op written as a plain loop finds its inputs in place.
C_Status Copy(const C_Device device, void* to, const void* from, size_t size) {
  Wait(device);
  std::memmove(to, from, size);
  return C_SUCCESS;
}

C_Status CopyOnStream(const C_Device device, C_Stream stream, void* to, const void* from, size_t size) {
  stream_of_the_latest_copy = stream;
  return Copy(device, to, from, size);
}

C_Status CopyBetween(const C_Device to_device, const C_Device from_device, void* to, const void* from, size_t size) {
  Wait(from_device);
  return Copy(to_device, to, from, size);
}

template <typename... Arguments>
C_Status Succeed(Arguments...) {
  return C_SUCCESS;
}

template <size_t kValue>
C_Status Report(const C_Device, size_t* value) {
  *value = kValue;
  return C_SUCCESS;
}

void DescribeDevices(C_DeviceInterface* api) {
  api->initialize = api->finalize = Succeed;
  api->init_device = api->deinit_device = Succeed;
  api->set_device = [](const C_Device device) { return current_device = device->id, C_SUCCESS; };
  api->get_device = [](const C_Device device) { return device->id = current_device, C_SUCCESS; };
  api->get_device_count = [](size_t* count) { return *count = kDevices, C_SUCCESS; };
  api->get_device_list = [](size_t* devices) {
    for (size_t index = 0; index < kDevices; ++index) devices[index] = index;
    return C_SUCCESS;
  };
}

void DescribeStreams(C_DeviceInterface* api) {
  api->create_stream = [](const C_Device device, C_Stream* stream) {
    *stream = reinterpret_cast<C_Stream>(static_cast<conformance::SimStream*>(new Handle(StreamOf(device))));
    return C_SUCCESS;
  };
  api->destroy_stream = Succeed;
  api->query_stream = [](const C_Device device, C_Stream) { return StreamOf(device).Idle() ? C_SUCCESS : C_FAILED; };
  api->synchronize_device = Wait;
  api->synchronize_stream = [](const C_Device device, C_Stream) { return Wait(device); };
  // An event stands for all the work on its device.
  api->create_event = [](const C_Device device, C_Event* event) {
    *event = reinterpret_cast<C_Event>(&StreamOf(device));
    return C_SUCCESS;
  };
  api->record_event = Succeed;
  api->destroy_event = Succeed;
  api->query_event = [](const C_Device device, C_Event) { return StreamOf(device).Idle() ? C_SUCCESS : C_FAILED; };
  api->synchronize_event = [](const C_Device, C_Event event) {
    return late_copies.clear(), reinterpret_cast<Stream*>(event)->Wait(), C_SUCCESS;
  };
  api->stream_wait_event = [](const C_Device, C_Stream, C_Event event) {
    return late_copies.clear(), reinterpret_cast<Stream*>(event)->Wait(), C_SUCCESS;
  };
}

void DescribeMemory(C_DeviceInterface* api) {
  api->device_memory_allocate = api->host_memory_allocate = api->unified_memory_allocate = Allocate;
  api->device_memory_deallocate = api->host_memory_deallocate = api->unified_memory_deallocate = Free;
  api->device_memory_set = [](const C_Device device, void* pointer, unsigned char value, size_t size) {
    Wait(device);
    std::memset(pointer, value, size);
    return C_SUCCESS;
  };
  api->memory_copy_h2d = api->memory_copy_d2h = api->memory_copy_d2d = Copy;
  api->async_memory_copy_h2d = api->async_memory_copy_d2h = api->async_memory_copy_d2d = CopyOnStream;
  api->memory_copy_p2p = CopyBetween;
  api->async_memory_copy_p2p = [](const C_Device to_device, const C_Device from_device, C_Stream, void* to,
                                  const void* from, size_t size) {
    return CopyBetween(to_device, from_device, to, from, size);
  };
  api->device_memory_stats = [](const C_Device, size_t* total, size_t* free) {
    return *total = *free = kMemory, C_SUCCESS;
  };
  // A larger chunk would hide where a tensor ends.
  api->device_min_chunk_size = Report<1>;
  api->device_extra_padding_size = Report<0>;
}

}  // namespace

extern "C" void conformance_sim_tell(decltype(tell) listener) { tell = listener; }

extern "C" void conformance_sim_hold_back(char* start, size_t size) { late_copies.emplace_back(start, size); }

extern "C" void conformance_sim_let_arrive() { late_copies.clear(); }

extern "C" int conformance_sim_next_overrun(size_t* fields) {
  std::lock_guard<std::mutex> lock(allocations.mutex);
  for (auto [start, size] : allocations.sizes) NoteOverruns(start, size);
  if (allocations.overruns.empty()) return 0;
  std::copy_n(allocations.overruns.back().begin(), 3, fields);
  return allocations.overruns.pop_back(), 1;
}

void InitPlugin(CustomRuntimeParams* params) {
  PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(params);
  params->device_type = const_cast<char*>("sim");
  params->sub_device_type = const_cast<char*>("emulated");
  std::memset(params->interface, 0, sizeof(C_DeviceInterface));
  params->interface->size = sizeof(C_DeviceInterface);
  DescribeDevices(params->interface);
  DescribeStreams(params->interface);
  DescribeMemory(params->interface);
}
