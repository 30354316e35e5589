// What torch's own headers declare only for nvcc.
#pragma once

namespace at {

template <typename T>
struct RestrictPtrTraits {
  using PtrType = T*;
};

}  // namespace at
