from conformance import Implementation, In, Returned, Size, float32, op

KERNELS = [Implementation(name, f"kernels.py:{name}") for name in ("plain", "slightly_off")]


@op(sizes={"N": Size(1, 70)}, implementations=KERNELS)
def triple(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    """Multiply by three."""
