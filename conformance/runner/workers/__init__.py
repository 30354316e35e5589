"""The processes that kernels run in, and both ends of the conversation with them."""
