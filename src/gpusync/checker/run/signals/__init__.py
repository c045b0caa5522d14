"""Find the missing fences among volatile and relaxed accesses, which never race in the model."""
