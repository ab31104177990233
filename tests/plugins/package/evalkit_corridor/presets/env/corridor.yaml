# Walk to the end.
id: Corridor
backend: corridor
