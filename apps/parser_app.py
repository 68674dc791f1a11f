"""The parser debugger alone, which starts without torch. On a Hugging Face Space, set the secret WORKBENCH_API_KEY."""

import os
import sys

from workbench.cli import main

if __name__ == "__main__":
    on_space = ["--host", "0.0.0.0", "--port", "7860"] if "SPACE_ID" in os.environ else []
    raise SystemExit(main(["ui", "--parser-only", *on_space, *sys.argv[1:]]))
