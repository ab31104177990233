# How did the return grow over a folder of checkpoints, and which is best?
name: curve
