"""`python -m fifopool`. The keeper and the shell helper run this file by its path, under `python -IS`."""

import sys

if __name__ == "__main__":
    if not __package__:
        sys.path.append(__file__.rsplit("/", 2)[0])
    from fifopool.cli.main import main

    main()
