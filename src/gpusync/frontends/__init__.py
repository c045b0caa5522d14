"""Front ends turn source into the IR."""
