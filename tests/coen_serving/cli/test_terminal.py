from coen_serving.cli.terminal import table


def test_a_table_shows_labels_as_they_are_and_aligns_wide_characters(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    long = "word " * 50 + "end"
    table(["label", ">n"], [("猫猫猫", 1), ("[red]:cat:", 22), ("\x1b[2J", 3)])
    table([""], [(long,)])
    table(["nothing"], [])
    assert capsys.readouterr().out.splitlines() == [
        "label        n",
        "猫猫猫       1",
        "[red]:cat:  22",
        "\\x1b[2J      3",
        long,
    ]
