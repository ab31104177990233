# The same, twice as long.
id: Corridor
backend: corridor
kwargs: {length: 16}
