"""`python -m mailnb` is the `mailnb` command."""

from mailnb.cli.main import main

raise SystemExit(main())
