# Land with throttles (box2d extra)
id: LunarLanderContinuous-v3
