import pytest

from migrate.rehearsal.local import NoJavaError, java


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a program that prints a Java banner on a machine that has no other Java."""
    for variable in ["JAVA_HOME", "JAVA8_HOME", "JAVA11_HOME", "JAVA17_HOME"]:
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "on path" / "bin"))
    monkeypatch.setattr(java, "_INSTALL_FOLDERS", [f"{tmp_path}/jvm/*"])

    def install(home, version):
        program = tmp_path / home / "bin" / "java"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\" 2025-04-15' >&2\n")
        program.chmod(0o755)
        return program

    return install


def test_the_best_version_wins_wherever_it_is(install, tmp_path, monkeypatch):
    eight, eleven, seventeen = install("old", "1.8.0_452"), install("on path", "11.0.27"), install("jvm/a", "17")
    monkeypatch.setenv("JAVA8_HOME", str(tmp_path / "old"))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "removed"))
    found = [java.find_java(versions, "Cassandra").program for versions in [(8,), (11,), (17, 11)]]
    assert found == [eight, eleven, seventeen]


def test_the_error_says_what_is_there_and_what_to_install(install):
    with pytest.raises(NoJavaError, match="needs Java 17 or 11, and no Java was found"):
        java.find_java((17, 11), "Cassandra")
    install("on path", "25-ea")
    with pytest.raises(NoJavaError, match=r"only Java 25 was found\. Install OpenJDK 17, or set JAVA17_HOME"):
        java.find_java((17, 11), "Cassandra")
