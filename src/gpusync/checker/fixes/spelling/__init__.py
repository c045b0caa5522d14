"""How each language writes an edit."""
