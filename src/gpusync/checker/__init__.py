"""Check a kernel's synchronization with no GPU, and name the fix."""
