"""The state that somebody's policy keeps in its own objects, and how each episode gets one to itself."""
