# Push a cylinder (mujoco extra)
id: Pusher-v5
