"""The command line: ``fastcvx demo``."""

import argparse
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fastcvx", description="Fast, proven convex learning.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="fit logistic regression and read handwriting, offline")
    parser.parse_args(argv)

    from fastcvx import _demo

    _demo.breast_cancer()
    print()
    _demo.handwriting()


if __name__ == "__main__":
    main()
