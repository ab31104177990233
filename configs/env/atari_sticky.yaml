# Atari with sticky actions and no idle start; env.id picks the game (atari extra)
id: ALE/Pong-v5
# The wrapper skips frames, so the emulator must not, whatever its id says.
kwargs: {frameskip: 1, repeat_action_probability: 0.25}
wrappers:
  - {_target_: evalkit.envs.wrappers.Atari, noop_max: 0}
  - {_target_: evalkit.envs.wrappers.FrameStack, frames: 4}
