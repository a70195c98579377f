"""Makes `python -m spikelake` the same as `spikelake`."""

from spikelake.cli import main

if __name__ == "__main__":
    main()
