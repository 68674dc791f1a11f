"""`python -m workbench`, which is the `workbench` command."""

from workbench.cli import main

raise SystemExit(main())
