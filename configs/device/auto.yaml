# cuda or mps if present, else cpu
name: auto
