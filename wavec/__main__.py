from wavec.cli import main

raise SystemExit(main())
