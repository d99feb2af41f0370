import sys

from thinkcap.commands.cli import main

sys.exit(main())
