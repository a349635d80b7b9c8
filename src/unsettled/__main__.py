from unsettled.cli.main import main

raise SystemExit(main())
