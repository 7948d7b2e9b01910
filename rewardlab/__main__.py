from rewardlab.cli.commands import main

raise SystemExit(main())
