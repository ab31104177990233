# Walk along a cliff; has no time limit
id: CliffWalking-v1
