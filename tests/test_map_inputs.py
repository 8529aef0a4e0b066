"""`fifopool map`: sweeps, sheets and several lines a job."""

import csv
import io
import os
import random
import shlex
import subprocess

import pytest

SHOW = ["printf", "[%s]"]
EVIL = ["{1}", "{2}", "{}", "{#}", "{b}", "$(touch x)", "`touch x`", "; touch x", "'", "\\1", "%s", "-n"]


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("printf [%s] ::: a 'b c' '' ::: 1 2 ::: x", ""),
        ("echo {2} {1.} {-1} {1//} {1/} {1/.} {.} x{}y {#} ::: d/a.b c ::: e.f", ""),
        ("--tag echo {2} {1} :::: list - ::: x", "1\n2\n"),
        ("--tagstring {2}-{3} echo :::: list :::+ 1 2 ::: x y", ""),
        ("echo ::::+ list list", ""),
        ("--header : echo {b} {a/.} {1} ::: a d/1.x 2 ::: b x y", ""),
        ("--header : echo '{E-mail address}' {name}", "name\tE-mail address\nal\ta@b\n"),
        ("--colsep , printf [%s] {3} {2} {1}", "a,,c\n d , e ,\n"),
        ("--colsep '\\t' --trim n printf [%s]", "a\t\t c \nd\n"),
        ("--colsep ' +' printf [%s] {-1} {1}", "a   b c\n"),
        ("-n2 printf [%s] x{}y {#} ::: a b c", ""),
        ("-N2 printf [%s] x{}y ::: a b c", ""),
        ("-n2 --tag echo {2} {1} ::: a b c d", ""),
        ("-n2 echo ::: a b ::: 1 2 3", ""),
        ("-n0 echo same ::: a b", ""),
        ("-j2 -X printf [%s] x{}y{.} z", "a.1\nb.2\nc.3\nd\ne\n"),
        ("-j4 -m echo x{}y ::: 1 2 3 4 5 6 7 8 9", ""),
        ("::: 'echo a' 'echo b'", ""),
        ("--plus echo {..} {/..} ::: a/b.c.d.e a.b a.b/c.d a.tar.gz a", ""),
        ("--csv printf [%s] {2} {1} {3}", 'a,"b,""c""", d \n"e\nf",,g\n'),
    ],
)
def test_against_gnu_parallel(world, tool, line, text):
    (world.folder / "list").write_text("p\nq r\n")
    words, options = shlex.split(line), {"input": text, "env": {"PARALLEL_HOME": str(world.folder)}}
    theirs = world.run(tool("parallel", "GNU"), "--will-cite", "-k", *words, status=None, **options)
    if "Text::CSV" in theirs.err:
        pytest.skip("parallel needs Perl's Text::CSV for this")
    assert world.cli("map", "-k", *(word for word in words if word != "--plus"), **options).out == theirs.out != ""


def sheet(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("command", [[*SHOW, "{a}", "{2}"], SHOW, ["--shell", 'printf "[%s]" "$1" "$2"']])
def test_no_value_is_evaluated_or_replaced_twice(world, command):
    expected = "".join(f"[{value}][z]" for value in EVIL)
    options = ["map", "-k", "--header"]
    assert world.cli(*options, *command, ":::", "a", *EVIL, ":::", "$(touch x){a}", "z").out == expected
    text = sheet([("a", "$(touch x){a}"), *((value, "z") for value in EVIL)])
    assert world.cli(*options, "--csv", *command, input=text).out == expected
    assert not os.path.exists("x")


@pytest.mark.parametrize("seed", range(4))
def test_a_sheet_as_a_spreadsheet_saves_it(world, seed):
    pick = random.Random(seed)
    values = ["", "a,b", 'say "hi"', "two\n\nlines", " é ", "\t", ";"]
    rows = [[f"s{n}", *pick.choices(values, k=2)] for n in range(30)]
    padding, saved = [""] * pick.randrange(3), []
    for row in [["id", "a", "b"], *rows]:
        saved += [*pick.choice([[], [[]], [["", "", ""]]]), row + padding]
    text = sheet(saved, lineterminator="\n", quoting=pick.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    done = world.cli("map", "--dry-run", "--csv", "--header", *SHOW, input="\ufeff" + text.replace("\n", "\r\n")[:-2])
    assert world.run("bash", input=done.out).out == "".join(f"[{value}]" for row in rows for value in row)


@pytest.mark.parametrize(
    ("line", "text", "cause"),
    [
        ("--csv --header touch {a}", "a;b\nran;2\n", "--colsep ';'"),
        ("--csv touch {1}", "ran\t2\n", "--colsep '\\t'"),
        ("--header touch {1}", "a,b\nran,2\n", "--csv"),
        ("--csv --header touch {1}", "Samples,\na,b\nran,2\n", "title"),
        ("--csv --header touch {1} ::: Samples today a,b ran,2", "", "title"),
        ("--header touch {1}", '"a"\t"b"\n"ran"\t2\n', "--csv"),
        ("--csv --header touch {a}", "a,a\nran,2\n", "repeated"),
        ("--csv --header touch {slot}", "slot,b\nran,2\n", "another meaning"),
        ("--csv --header touch {a} {smaple.}", "a,sample\nran,2\n", "the header has a, sample"),
        ("--csv --header touch {3}", "a,b\nran,2\n", "only 2 columns"),
        ("--csv --header touch {a b}", "a b,c\nran,2\n", "quotes"),
        ("--csv touch {a}", "a,b\nran,2\n", "--header"),
        ("--csv touch", 'ran,"2\n3,4\n', "line 1 is not CSV"),
        ("--csv --header --shell 'touch {b}'", "a,b\n1,ran\n", '"$2"'),
        ("sh -c 'touch {2/}' ::: a ::: ran", "", "become code"),
        ("touch {2}", "ran\n", "only one column"),
        ("::: touch ::: ran", "", "give a command"),
        ("-P4 touch", "ran\n", "write -j"),
        ("--pipe touch", "ran\n", "chunks"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(world, line, text, cause):
    assert cause in world.refuses("map", *shlex.split(line), input=text)
    assert not os.path.exists("ran")


@pytest.mark.parametrize(
    "options",
    [["--csv", "echo", "{2}"], ["--csv", "-X", "echo", "{-2}"], ["--colsep", ",", "--shell", 'echo "$2"'],
     ["--csv", "--header", "echo", "{b}"], ["--csv", "--header", "--tag", "echo"]],
)  # fmt: skip
def test_a_row_that_lacks_a_column_fails_alone(world, options):
    for _ in range(2):
        done = world.cli("map", "--joblog", "j", "--resume", *options, input="a,b\n\nshort\nz,z\n", status=1)
        assert "line 3 of the input has no column" in done.err and "short" not in done.out
    assert "z" in (world.folder / "j").read_text()


def test_columns_never_shift(world):
    (world.folder / "sheet").write_text("a,b\n1\n2,3,4\n5,6\n")
    argv = ["map", "-k", "--colsep", ",", "--header", "echo", "{a}", "{c}", "::::", "sheet", ":::", "c", "x"]
    done = world.cli(*argv, status=1)
    assert done.out == "1 x\n5 x\n" and "line 3 of sheet has more columns" in done.err
    assert "fewer values" in world.cli("map", "echo", ":::", "a", "b", ":::+", "1", status=125).err
    assert "without a line for {2}" in world.cli("map", "-n2", "echo", "{2}", ":::", *"abc", status=1).err


def test_braces_that_are_no_placeholder_stay(world):
    assert world.cli("map", "echo", "{print}", "{0}", "{a,b}", ":::", "x").out == "{print} {0} {a,b} x\n"
    done = world.cli("map", "--csv", "--header", "echo", "{print $1}", "${HOME}", "{{a}}", input="a,b,b\n1,2,3\n")
    assert done.out == "{print $1} ${HOME} {1}\n"


def test_an_empty_source_runs_nothing(world):
    assert world.cli("map", "echo", ":::", "a", ":::").out == ""
    for text in ("", "a,b\n"):
        assert world.cli("map", "--csv", "--header", "echo", "{a}", input=text).out == ""


def test_a_column_is_repeated_for_each_row_of_a_job(world):
    done = world.cli("map", "-j1", "-X", "--csv", "--header", "echo", "{a}={b}", "end", input="a,b\n1,2\n3,\n")
    assert done.out == "1=2 3= end\n"


@pytest.mark.parametrize("grouping", [["-X"], ["-n", "100000"]])
def test_as_many_as_fit(world, grouping):
    lines = [f"{n:0100}" for n in range(12_000)]
    jobs = world.cli("map", "-k", "-j3", *grouping, "echo", input="\n".join(lines)).out.splitlines()
    assert " ".join(jobs).split() == lines and 10 <= len(jobs) <= 13


def test_a_long_later_source_is_gone_through_again(world):
    lines = [str(n) for n in range(25_000)]
    done = world.cli("map", "--dry-run", "{1}", "{2}", ":::", "a", "b", "::::", "-", input="\n".join(lines))
    assert done.out.splitlines() == [f"{first} {line}" for first in "ab" for line in lines]


@pytest.mark.parametrize(
    "script",
    ["fifopool map -k echo ::: {1..1000} ::: {1..1000} ::: {1..1000}", "fifopool map -k echo ::: 1 :::: <(yes '1 1')",
     "yes 1,1,1 | fifopool map -k --csv --header echo"],
)  # fmt: skip
def test_an_input_without_end_starts_at_once(world, script):
    process = world.start("bash", "-c", script, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"1 1 1\n"
    process.stdout.close()
    process.wait()
