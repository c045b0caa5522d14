"""The one small IR at which front ends, targets and the checker meet."""
