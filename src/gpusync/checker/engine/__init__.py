"""The checker's hot path, in the kernel language: it runs every thread of a launch and watches each event."""
