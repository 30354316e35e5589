// CUB's primitives for warps and blocks, and the groups of `cooperative_groups` that lie inside a block.
//
// They keep their values in the temporary storage, as CUB does. So using it again without a barrier is a race.
#pragma once

#include "emulator/cuda_device.h"

namespace emu {

inline int ThreadNumber() { return thread_index.x + block_size.x * (thread_index.y + block_size.y * thread_index.z); }

// It has no constructor, whatever `T` has.
template <typename T, int kCount>
struct Slots {
  T& operator[](int at) { return reinterpret_cast<T*>(bytes)[at]; }
  alignas(T) char bytes[sizeof(T) * kCount];
};

template <typename T, int kCount, typename Combine>
T Folded(Slots<T, kCount>& slots, int count, Combine combine) {
  for (int step = 1; step < count; step *= 2) {
    for (int at = 0; at + step < count; at += 2 * step) slots[at] = combine(slots[at], slots[at + step]);
  }
  return slots[0];
}

template <typename T>
T Undefined(T value) {
  return Poison(&value, sizeof value), value;
}

// The storage of a primitive that was given none.
template <typename Storage>
Storage& OwnStorage() {
  static void* storage = Shared(sizeof(Storage), "temp_storage");
  return *static_cast<Storage*>(storage);
}

template <int kWidth>
unsigned LanesOfTile() {
  return ~0u >> (32 - kWidth) << Lane() / kWidth * kWidth;
}

}  // namespace emu

namespace cub {

struct NullType {};

template <typename Key, typename Value>
struct KeyValuePair {
  KeyValuePair() = default;
  KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
  Key key;
  Value value;
};

#define EMU_FUNCTOR(name, result)                   \
  struct name {                                     \
    template <typename A, typename B>               \
    auto operator()(const A& a, const B& b) const { \
      return result;                                \
    }                                               \
  };
EMU_FUNCTOR(Sum, a + b)
EMU_FUNCTOR(Max, b > a ? b : a)
EMU_FUNCTOR(Min, b < a ? b : a)
EMU_FUNCTOR(ArgMax, b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a)
EMU_FUNCTOR(ArgMin, b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a)

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
enum BlockLoadAlgorithm {
  BLOCK_LOAD_DIRECT,
  BLOCK_LOAD_STRIPED,
  BLOCK_LOAD_VECTORIZE,
  BLOCK_LOAD_TRANSPOSE,
  BLOCK_LOAD_WARP_TRANSPOSE
};
enum BlockStoreAlgorithm {
  BLOCK_STORE_DIRECT,
  BLOCK_STORE_STRIPED,
  BLOCK_STORE_VECTORIZE,
  BLOCK_STORE_TRANSPOSE,
  BLOCK_STORE_WARP_TRANSPOSE
};

#define EMU_WITH_STORAGE(name)                          \
  name() : storage(emu::OwnStorage<TempStorage>()) {}   \
  explicit name(TempStorage& given) : storage(given) {} \
  TempStorage & storage;

template <typename T, int kX, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int kY = 1, int kZ = 1>
struct BlockReduce {
  static constexpr int kThreads = kX * kY * kZ;
  struct TempStorage : emu::Slots<T, kThreads> {};
  EMU_WITH_STORAGE(BlockReduce)

  // Only thread 0 gets the result.
  template <typename Combine>
  T Reduce(T value, Combine combine, int valid = kThreads) {
    storage[emu::ThreadNumber()] = value;
    __syncthreads();
    return emu::ThreadNumber() ? emu::Undefined(value) : emu::Folded(storage, min(valid, kThreads), combine);
  }
  template <int kItems, typename Combine>
  T Reduce(T (&values)[kItems], Combine combine) {
    T own = values[0];
    for (int item = 1; item < kItems; ++item) own = combine(own, values[item]);
    return Reduce(own, combine);
  }
  T Sum(T value, int valid = kThreads) { return Reduce(value, cub::Sum{}, valid); }
  template <int kItems>
  T Sum(T (&values)[kItems]) {
    return Reduce(values, cub::Sum{});
  }
};

template <typename T, int kX, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int kY = 1, int kZ = 1>
struct BlockScan {
  static constexpr int kThreads = kX * kY * kZ;
  struct TempStorage : emu::Slots<T, kThreads + 1> {};
  EMU_WITH_STORAGE(BlockScan)

  // `extra` is nothing, a variable for the block's total, or a callback that turns that total into a prefix.
  template <typename In, typename Out, typename Combine, typename... Extra>
  void InclusiveScan(In&& in, Out& out, Combine combine, Extra&... extra) {
    Scan<true>(in, out, nullptr, combine, extra...);
  }
  template <typename In, typename Out, typename Combine, typename... Extra>
  auto ExclusiveScan(In&& in, Out& out, T start, Combine combine, Extra&... extra)
      -> decltype(void(combine(start, start))) {
    Scan<false>(in, out, &start, combine, extra...);
  }
  template <typename In, typename Out, typename Combine, typename... Extra>
  auto ExclusiveScan(In&& in, Out& out, Combine combine, Extra&... extra) -> decltype(void(combine(T{}, T{}))) {
    Scan<false>(in, out, nullptr, combine, extra...);
  }
  template <typename In, typename Out, typename... Extra>
  void InclusiveSum(In&& in, Out& out, Extra&... extra) {
    InclusiveScan(in, out, cub::Sum{}, extra...);
  }
  template <typename In, typename Out, typename... Extra>
  void ExclusiveSum(In&& in, Out& out, Extra&... extra) {
    ExclusiveScan(in, out, T{}, cub::Sum{}, extra...);
  }

 private:
  template <typename Items>
  static auto& ItemOf(Items& items, int at) {
    if constexpr (std::is_array_v<Items>)
      return items[at];
    else
      return items;
  }

  template <bool kIsInclusive, typename In, typename Out, typename Combine, typename... Extra>
  void Scan(In& in, Out& out, const T* start, Combine combine, Extra&... extra) {
    constexpr int kItems = std::is_array_v<In> ? std::extent_v<In> : 1;
    constexpr bool kHasCallback = (std::is_invocable_v<Extra&, T> || ...);
    const int thread = emu::ThreadNumber();
    T running = ItemOf(in, 0);
    for (int item = 1; item < kItems; ++item) running = combine(running, T(ItemOf(in, item)));
    storage[thread] = running;
    __syncthreads();
    for (int other = 1; other < kThreads && !thread; ++other)
      storage[other] = combine(storage[other - 1], storage[other]);
    __syncthreads();
    if constexpr (kHasCallback) {
      // The first warp calls it, and its first thread's answer counts.
      if (thread < 32) running = (extra(storage[kThreads - 1]), ...);
      if (!thread) storage[kThreads] = running;
      __syncthreads();
      start = &storage[kThreads];
    } else {
      ((extra = storage[kThreads - 1]), ...);
    }
    bool has_prefix = start || thread;
    running = !thread ? (start ? *start : emu::Undefined(running))
              : start ? T(combine(*start, storage[thread - 1]))
                      : storage[thread - 1];
    for (int item = 0; item < kItems; ++item, has_prefix = true) {
      const T before = running, value = ItemOf(in, item);
      running = has_prefix ? T(combine(before, value)) : value;
      ItemOf(out, item) = kIsInclusive ? running : before;
    }
  }
};

template <typename T, int kThreads, int kItems, BlockLoadAlgorithm kWay = BLOCK_LOAD_DIRECT>
struct BlockLoad {
  struct TempStorage {};
  EMU_WITH_STORAGE(BlockLoad)

  template <typename From, typename... Default>
  void Load(From from, T (&items)[kItems], int valid = kThreads * kItems, Default... otherwise) {
    for (int item = 0, thread = emu::ThreadNumber(); item < kItems; ++item) {
      const int at = kWay == BLOCK_LOAD_STRIPED ? item * kThreads + thread : thread * kItems + item;
      at < valid ? void(items[item] = from[at]) : void(((items[item] = otherwise), ...));
    }
  }
};

template <typename T, int kThreads, int kItems, BlockStoreAlgorithm kWay = BLOCK_STORE_DIRECT>
struct BlockStore {
  struct TempStorage {};
  EMU_WITH_STORAGE(BlockStore)

  template <typename To>
  void Store(To to, T (&items)[kItems], int valid = kThreads * kItems) {
    for (int item = 0, thread = emu::ThreadNumber(); item < kItems; ++item) {
      const int at = kWay == BLOCK_STORE_STRIPED ? item * kThreads + thread : thread * kItems + item;
      if (at < valid) to[at] = items[item];
    }
  }
};

template <typename Key, int kThreads, int kItems, typename Value = NullType>
struct BlockRadixSort {
  using Entry = KeyValuePair<Key, Value>;
  struct TempStorage : emu::Slots<Entry, kThreads * kItems> {};
  EMU_WITH_STORAGE(BlockRadixSort)

#define EMU_SORT(name, is_descending, is_striped)                                  \
  void name(Key(&keys)[kItems]) { Run(keys, nullptr, is_descending, is_striped); } \
  void name(Key(&keys)[kItems], Value(&values)[kItems]) { Run(keys, values, is_descending, is_striped); }
  EMU_SORT(Sort, false, false)
  EMU_SORT(SortDescending, true, false)
  EMU_SORT(SortBlockedToStriped, false, true)
  EMU_SORT(SortDescendingBlockedToStriped, true, true)

 private:
  // CUB sorts by the bits, so a NaN lies beyond the infinity of its sign.
  static std::pair<int, Key> Rank(Key key) {
    if (key == key) return {0, key};
    return {std::signbit(static_cast<float>(key)) ? -1 : 1, Key{}};
  }

  void Run(Key* keys, Value* values, bool is_descending, bool is_striped) {
    const int thread = emu::ThreadNumber();
    for (int item = 0; item < kItems; ++item)
      storage[thread * kItems + item] = {keys[item], values ? values[item] : Value{}};
    __syncthreads();
    // Each entry's place decides a tie, so that this sort is stable and needs no memory from the host.
    if (!thread) {
      int order[kThreads * kItems];
      Entry sorted[kThreads * kItems];
      for (int at = 0; at < kThreads * kItems; ++at) order[at] = at, sorted[at] = storage[at];
      std::sort(order, order + kThreads * kItems, [&](int a, int b) {
        const auto one = Rank(sorted[a].key), other = Rank(sorted[b].key);
        return one == other ? a < b : (one < other) != is_descending;
      });
      for (int at = 0; at < kThreads * kItems; ++at) storage[at] = sorted[order[at]];
    }
    __syncthreads();
    for (int item = 0; item < kItems; ++item) {
      const Entry entry = storage[is_striped ? item * kThreads + thread : thread * kItems + item];
      keys[item] = entry.key;
      if (values) values[item] = entry.value;
    }
  }
};

template <typename T, int kWidth = 32>
struct WarpReduce {
  struct TempStorage {};
  EMU_WITH_STORAGE(WarpReduce)

  // Only the first lane gets the result.
  template <typename Combine>
  T Reduce(T value, Combine combine, int valid = kWidth) {
    const int lane = emu::Lane() % kWidth;
    for (int step = 1; step < kWidth; step *= 2) {
      const T other = __shfl_down_sync(emu::LanesOfTile<kWidth>(), value, step, kWidth);
      if (lane + step < valid) value = combine(value, other);
    }
    return lane ? emu::Undefined(value) : value;
  }
  T Sum(T value, int valid = kWidth) { return Reduce(value, cub::Sum{}, valid); }
};

template <typename T, int kWidth = 32>
struct WarpScan {
  struct TempStorage {};
  EMU_WITH_STORAGE(WarpScan)

  template <typename Combine, typename... Total>
  void InclusiveScan(T value, T& out, Combine combine, Total&... total) {
    for (int step = 1; step < kWidth; step *= 2) {
      const T other = __shfl_up_sync(emu::LanesOfTile<kWidth>(), value, step, kWidth);
      if (emu::Lane() % kWidth >= step) value = combine(other, value);
    }
    out = value;
    ((total = Broadcast(value, kWidth - 1)), ...);
  }
  template <typename... Total>
  void InclusiveSum(T value, T& out, Total&... total) {
    InclusiveScan(value, out, cub::Sum{}, total...);
  }
  template <typename... Total>
  void ExclusiveSum(T value, T& out, Total&... total) {
    InclusiveSum(value, value, total...);
    value = __shfl_up_sync(emu::LanesOfTile<kWidth>(), value, 1, kWidth);
    out = emu::Lane() % kWidth ? value : T{};
  }
  T Broadcast(T value, int lane) { return __shfl_sync(emu::LanesOfTile<kWidth>(), value, lane, kWidth); }
};

struct DeviceScan {
  // A first call with no storage only asks for its size.
  template <bool kIsInclusive, typename In, typename Out>
  static cudaError_t Sum(void* storage, size_t& bytes, In in, Out out, int64_t count) {
    if (!storage) return bytes = 1, cudaSuccess;
    emu::Bind([=] {
      std::decay_t<decltype(*out)> sum{};
      for (int64_t at = 0; at < count; ++at) {
        const auto before = std::exchange(sum, sum + in[at]);
        out[at] = kIsInclusive ? sum : before;
      }
    });
    return emu::cuda::Launch(1, 1);
  }
  template <typename In, typename Out>
  static cudaError_t InclusiveSum(void* storage, size_t& bytes, In in, Out out, int64_t count, cudaStream_t = nullptr) {
    return Sum<true>(storage, bytes, in, out, count);
  }
  template <typename In, typename Out>
  static cudaError_t ExclusiveSum(void* storage, size_t& bytes, In in, Out out, int64_t count, cudaStream_t = nullptr) {
    return Sum<false>(storage, bytes, in, out, count);
  }
};

}  // namespace cub

namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return emu::ThreadNumber(); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

template <unsigned kWidth>
struct thread_block_tile {
  static_assert(kWidth <= 32, "a tile that is wider than a warp is not emulated");
  static unsigned Mask() { return emu::LanesOfTile<kWidth>(); }
  static void sync() { __syncwarp(Mask()); }
  static unsigned thread_rank() { return emu::Lane() % kWidth; }
  static constexpr unsigned size() { return kWidth; }
  static constexpr unsigned num_threads() { return kWidth; }
  static unsigned meta_group_rank() { return emu::ThreadNumber() / kWidth; }
  static unsigned meta_group_size() { return (thread_block::size() + kWidth - 1) / kWidth; }
  static unsigned ballot(int vote) { return __ballot_sync(Mask(), vote) >> __builtin_ctz(Mask()); }
  static int any(int vote) { return __any_sync(Mask(), vote); }
  static int all(int vote) { return __all_sync(Mask(), vote); }
  template <typename T>
  static T shfl(T value, int lane) {
    return __shfl_sync(Mask(), value, lane, kWidth);
  }
  template <typename T>
  static T shfl_up(T value, unsigned delta) {
    return __shfl_up_sync(Mask(), value, delta, kWidth);
  }
  template <typename T>
  static T shfl_down(T value, unsigned delta) {
    return __shfl_down_sync(Mask(), value, delta, kWidth);
  }
  template <typename T>
  static T shfl_xor(T value, int flipped) {
    return __shfl_xor_sync(Mask(), value, flipped, kWidth);
  }
};

struct grid_group {
  static uint64_t block_rank() { return blockIdx.x + gridDim.x * (blockIdx.y + uint64_t{gridDim.y} * blockIdx.z); }
  static uint64_t num_blocks() { return uint64_t{gridDim.x} * gridDim.y * gridDim.z; }
  static uint64_t thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static uint64_t size() { return num_blocks() * thread_block::size(); }
  static uint64_t num_threads() { return size(); }
  static void sync() { emu::NotModelled("a barrier for the whole grid"); }
};

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
template <unsigned kWidth, typename Parent>
thread_block_tile<kWidth> tiled_partition(const Parent&) {
  return {};
}
template <typename Group>
void sync(const Group& group) {
  group.sync();
}

template <typename T>
using plus = cub::Sum;
template <typename T>
using greater = cub::Max;
template <typename T>
using less = cub::Min;
template <unsigned kWidth, typename T, typename Combine>
T reduce(thread_block_tile<kWidth> tile, T value, Combine combine) {
  for (unsigned flipped = kWidth / 2; flipped; flipped /= 2) value = combine(value, tile.shfl_xor(value, flipped));
  return value;
}
template <unsigned kWidth, typename T, typename Combine = cub::Sum>
T inclusive_scan(thread_block_tile<kWidth>, T value, Combine combine = {}) {
  typename cub::WarpScan<T, kWidth>::TempStorage storage;
  return cub::WarpScan<T, kWidth>(storage).InclusiveScan(value, value, combine), value;
}
template <unsigned kWidth, typename T, typename Combine = cub::Sum>
T exclusive_scan(thread_block_tile<kWidth> tile, T value, Combine combine = {}) {
  const T before = tile.shfl_up(inclusive_scan(tile, value, combine), 1);
  return tile.thread_rank() ? before : T{};
}

}  // namespace cooperative_groups
