# The defaults of the settings classes
all: {}
