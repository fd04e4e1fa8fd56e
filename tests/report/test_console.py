from migrate.report.console import note, say, table


def test_text_is_never_markup_or_control_codes(capsys):
    say("[bold]a[/bold] :smile: \x1b[2J\r\u202e é")
    note("[/nope]")
    assert capsys.readouterr() == ("[bold]a[/bold] :smile: \\x1b[2J\\r\\u202e é\n", "[/nope]\n")


def test_a_piped_table_is_plain_and_unwrapped(capsys):
    table(["Table", "Rows"], [["[red]" + "x" * 200, 1234567], ["b\x07", None]])
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == [
        ["Table", "Rows"],
        ["[red]" + "x" * 200, "1,234,567"],
        ["b\\x07", "-"],
    ]
