// Lets a Paddle C++ custom op run on the stream of the emulated device `paddle:sim`.
//
// An op works there without this header too: the device's memory is host memory, so a plain loop can reach it.
#pragma once

#include <functional>
#include <utility>

namespace conformance {

// What a stream handle of the emulated device points to.
struct SimStream {
  virtual void Enqueue(std::function<void()> work) = 0;
  virtual ~SimStream() = default;
};

// Queues `work` on the tensor's stream and returns at once. On the CPU it runs `work` in place.
// `work` may outlive the op's arguments, so it must capture by value.
template <typename Tensor, typename Work>
void Launch(const Tensor& tensor, Work work) {
  if (tensor.is_cpu()) {
    work();
  } else {
    reinterpret_cast<SimStream*>(tensor.stream())->Enqueue(std::move(work));
  }
}

}  // namespace conformance
