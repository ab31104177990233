# Swing up a two-link arm
id: Acrobot-v1
