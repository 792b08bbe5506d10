from fewshot_sp.cli import console

raise SystemExit(console())
