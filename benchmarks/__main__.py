import subprocess
import sys

NAMES = (
    "templates",
    "fix",
    "parser",
    "formats",
    "generation",
    "proxy",
    "audit",
    "log",
    "startup",
    "ui",
    "photo",
    "stress",
)

if __name__ == "__main__":
    # Each in a process of its own, so that one's imports and memory don't weigh on the next.
    codes = [
        subprocess.call([sys.executable, "-m", f"benchmarks.{name}"])
        for name in sys.argv[1:] or NAMES
    ]
    raise SystemExit(max(codes))
