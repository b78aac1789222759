"""`python -m seamline` is the `kernel` command, for an environment whose scripts are not on PATH."""

from seamline.cli import main

if __name__ == "__main__":
    main()
