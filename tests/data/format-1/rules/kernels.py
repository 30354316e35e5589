def plain(x):
    return x * 3


def slightly_off(x):
    return x * 3 * (1 + 2**-16)
