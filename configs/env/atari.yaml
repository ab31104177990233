# Atari without sticky actions, as Stable-Baselines3 and CleanRL train; env.id picks the game (atari extra)
id: PongNoFrameskip-v4
# The wrapper skips frames, so the emulator must not, whatever its id says.
kwargs: {frameskip: 1}
wrappers:
  - {_target_: evalkit.envs.wrappers.Atari}
  - {_target_: evalkit.envs.wrappers.FrameStack, frames: 4}
