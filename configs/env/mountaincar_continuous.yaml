# The weak car, with a throttle
id: MountainCarContinuous-v0
