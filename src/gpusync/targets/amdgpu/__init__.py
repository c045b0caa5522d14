"""AMD GPUs: the IR as code objects for HIP."""
