# One hand of blackjack
id: Blackjack-v1
