"""Show what a primitive or a kernel becomes on each GPU, by compiling it."""
