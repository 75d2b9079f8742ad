"""Runs random programs, and prints each kind of failure with its seeds.

cd tests && python -m fuzz run 0 5000 --on cpu --on simulator --processes 8
cd tests && python -m fuzz reduce 1234 --on simulator
"""

from fuzz.campaign import app

if __name__ == "__main__":
    app()
