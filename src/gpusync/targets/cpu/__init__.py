"""The CPU as a target: GPU threads become state machines in native code."""
