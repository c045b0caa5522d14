"""The CPU as a device: a scheduler in the kernel language, and the launches that it runs."""
