"""Write the findings about a whole program, in terms of its calls, streams and allocations."""
