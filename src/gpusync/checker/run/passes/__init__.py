"""Drive the engine through one pass over a world, and decode what it found."""
