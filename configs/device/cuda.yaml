# An NVIDIA GPU; cuda:1 picks another
name: cuda
