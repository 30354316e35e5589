// What the C++ decode-loop ops share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

// Call this before queueing work: the variable may have changed by the time that the work runs.
inline bool InOneStepMode() {
  const char* setting = std::getenv("PREFILL_NODE_ONE_STEP_STOP");
  return setting != nullptr && setting[0] == '1';
}

inline bool Contains(const int64_t* tokens, int64_t count, int64_t token) {
  return std::find(tokens, tokens + count, token) != tokens + count;
}

// A matrix that a queued kernel can capture by value.
template <typename T>
struct Rows {
  T* data;
  int64_t width;
  T* operator[](int64_t row) const { return data + row * width; }
};

template <typename T, typename Tensor>
Rows<T> RowsOf(const Tensor& tensor) {
  return {const_cast<T*>(tensor.template data<T>()), tensor.shape()[1]};
}
