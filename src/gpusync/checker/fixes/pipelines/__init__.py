"""Read from a replay's log what an asynchronous pipeline lacks. Events are given as their indices in it."""
