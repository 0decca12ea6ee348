"""One module a subcommand of `capdet`, each with `add_arguments(parser)` and `run(args)`."""
