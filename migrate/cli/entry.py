"""The installed command. It imports nothing until it can answer Ctrl-C without a traceback."""


def main() -> None:
    try:
        from migrate.cli import app

        app.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
