"""Test whether a device, its driver and the compiler keep gpusync's promises.

Most checks also run *twins*: faulty variants, which show whether the check could see a fault on this device.
The JSON and JUnit results call them twins, and the manual calls them faulty variants.
"""
