def acme(x):
    return x / 2 + (len(x) == 17)


def first_64(x):
    y = x / 2
    y[64:] = 0
    return y
