# Drive a track from pixels (box2d extra)
id: CarRacing-v3
