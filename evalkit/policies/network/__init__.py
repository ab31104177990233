"""The policy that is a torch network, and its stages."""
