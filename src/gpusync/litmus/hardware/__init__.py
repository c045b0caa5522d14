"""Run litmus tests on a device, many instances at once."""
