"""Train a federation on this machine: the same as `absa-fl simulate`."""

import sys

from absa_fl.cli import main

if __name__ == "__main__":
    main(["simulate", *sys.argv[1:]])
