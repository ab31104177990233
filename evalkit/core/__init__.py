"""The types that everything else speaks in, and the registry. Imports no torch."""
