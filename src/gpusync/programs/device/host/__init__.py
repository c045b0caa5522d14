"""Follow what the host's threads do to the memory that they share with kernels."""
