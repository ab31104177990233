"""``python -m evalkit_cli``."""

from evalkit_cli.main import main

if __name__ == "__main__":
    main()
