"""Where implementations made of Paddle's built-in ops run."""

# Not the emulated device: there, built-in ops fall back to the CPU and say nothing.
PADDLE_TARGETS = ("paddle:cpu", "paddle:gpu", "paddle:xpu", "paddle:npu")
