// What the catalogue's XPU kernels share.
#pragma once

#include "xpu/kernel/cluster.h"

template <typename T>
static __device__ inline T load(_global_ptr_ const T* address) {
  T value;
  GM2LM(address, &value, sizeof(T));
  return value;
}

template <typename T>
static __device__ inline void store(_global_ptr_ T* address, T value) {
  mfence_lm();
  LM2GM(&value, address, sizeof(T));
}

// Every core of the cluster must call this. Only core 0 gets the sum.
static __device__ inline int cluster_sum(int value) {
  __shared__ int by_core[64];
  by_core[core_id()] = value;
  mfence_sm();
  sync_cluster();
  int sum = 0;
  for (int core = 0; core < core_num() && core_id() == 0; ++core) sum += by_core[core];
  return sum;
}
