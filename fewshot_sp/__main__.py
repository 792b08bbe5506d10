from fewshot_sp.cli import main

raise SystemExit(main())
