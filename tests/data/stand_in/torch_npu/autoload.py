"""What torch calls at the end of its own import, unless `TORCH_DEVICE_BACKEND_AUTOLOAD` is 0."""


def load():
    """Importing the package has registered the device already."""
