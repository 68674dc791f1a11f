"""The whole workbench.

On a Hugging Face Space, set the secret WORKBENCH_API_KEY.
"""

import os
import sys

from workbench.cli import main

if __name__ == "__main__":
    arguments = ["ui"]
    if "SPACE_ID" in os.environ:  # A Space is reached at this address.
        arguments += ["--host", "0.0.0.0", "--port", "7860"]
    raise SystemExit(main([*arguments, *sys.argv[1:]]))
