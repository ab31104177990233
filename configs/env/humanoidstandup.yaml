# Stand up (mujoco extra)
id: HumanoidStandup-v5
