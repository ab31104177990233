# Rock a weak car up a hill
id: MountainCar-v0
