# A Ray cluster: the one at executor.address, or a new one on this machine (ray extra)
name: ray
