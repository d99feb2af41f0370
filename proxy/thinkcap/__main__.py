import sys

from thinkcap.cli import main

sys.exit(main())
