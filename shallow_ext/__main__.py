import sys

from shallow_ext.cli import main

sys.exit(main())
