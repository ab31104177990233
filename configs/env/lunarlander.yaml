# Land a rocket (box2d extra)
id: LunarLander-v3
