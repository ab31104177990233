# The shipped policy for a classic-control task
path: demo
