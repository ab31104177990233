"""``python -m evalkit_cli``."""

import sys
from pathlib import Path

if __name__ == "__main__":
    # -m puts the working directory first on the path, where any library's import would find its files.
    if not sys.flags.safe_path and sys.path[0] == str(Path.cwd()):
        del sys.path[0]
    from evalkit_cli.main import main

    main()
