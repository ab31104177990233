# Which of many checkpoints is best? The losers drop out early.
name: race
