# Meta-World's scripted expert for each task (metaworld extra)
path: evalkit.envs.benchmarks.metaworld:Expert
