"""GPU synchronization that is portable, fast and checked."""
