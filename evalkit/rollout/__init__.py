"""The episode plan, the one loop, and the executors that spread it."""
