"""PettingZoo's games, turn-based and parallel. A slot plays one episode: a game, or one in each seating."""
