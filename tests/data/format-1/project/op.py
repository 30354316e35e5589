from conformance import In, Returned, Size, float32, op


@op(sizes={"N": Size(1, 70)})
def halve(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return x / 2
