"""Run one launch under the checker's engine."""
