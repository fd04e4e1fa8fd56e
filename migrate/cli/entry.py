"""The entry point of the installed command. It imports nothing until it can handle Ctrl-C without a traceback."""


def main() -> None:
    try:
        from migrate.cli.streams import guard_standard_streams
        from migrate.engines.stopping import interrupt_on_signals

        guard_standard_streams()
        with interrupt_on_signals():
            from migrate.cli import app

            app.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
