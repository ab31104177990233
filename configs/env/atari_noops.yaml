# Atari as the human and random reference scores were played: no help with FIRE; env.id picks the game (atari extra)
id: PongNoFrameskip-v4
# The wrapper skips frames, so the emulator must not, whatever its id says.
kwargs: {frameskip: 1, repeat_action_probability: 0.0, full_action_space: false, max_num_frames_per_episode: 108000}
wrappers:
  - {_target_: evalkit.envs.wrappers.Atari, press_fire: false, restart_on_life_loss: false}
  - {_target_: evalkit.envs.wrappers.FrameStack, frames: 4}
