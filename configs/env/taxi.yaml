# Pick up and drop off a passenger
id: Taxi-v4
