# The processor
name: cpu
