"""Account for every kernel that a script or a test suite runs, whichever library or process launches it."""
