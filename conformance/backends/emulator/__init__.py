"""Running CUDA and Kunlun XPU sources on a CPU, with checks for what a card hides."""
