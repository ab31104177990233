# Both corridors.
name: corridors
tasks:
  - {env: corridor, low: -50, high: 0}
  - {env: corridor_long, low: -50, high: 0}
