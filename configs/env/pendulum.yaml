# Swing up and hold a pendulum
id: Pendulum-v1
