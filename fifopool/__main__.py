"""`python -m fifopool`. The keeper and the shell helper run this file by its path, under `python -IS`."""

import sys

if __name__ == "__main__":
    if not __package__:
        from os.path import dirname, realpath

        sys.path.append(dirname(dirname(realpath(__file__))))
    from fifopool.cli.main import main

    main()
