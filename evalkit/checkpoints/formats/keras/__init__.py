"""Keras 2 and 3: .keras, .h5, and weights alone."""
