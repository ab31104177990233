# How fit is each agent of a population, in one generation?
name: fitness
