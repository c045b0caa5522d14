"""From a fault to the weakest change that removes it."""
