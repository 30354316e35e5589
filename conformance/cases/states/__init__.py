"""New batches from the slots of real calls. A slot stays whole, so whatever holds within it still does."""
