"""What the correct and the faulty `fused_add_rms_norm` kernels are built from."""


def row_mean_square(s):
    return (s * s).mean(1, keepdim=True)
