import json
from decimal import Decimal

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pg_recurring import ConfigError
from pg_recurring.base import jsontext
from pg_recurring.config import dump
from pg_recurring.config.yaml_reader import MAX_BYTES, parse_yaml, read_text


def refusal(text):
    with pytest.raises(ConfigError) as raised:
        parse_yaml(text, "f")
    (problem,) = raised.value.problems
    return problem.line, f"{problem.message} | {problem.hint}"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("12:30", "12:30"),
        ("no", "no"),
        ("on", "on"),
        ("2027-01-01", "2027-01-01"),
        ("2027-01-01 09:00:00", "2027-01-01 09:00:00"),
        ("1_000", "1_000"),
        ("010", 10),
        ("0x1f", 31),
        ("1.50", Decimal("1.50")),
        ("12345678901234567890.123456789", Decimal("12345678901234567890.123456789")),
        ("TRUE", True),
        ("~", None),
        ("'5'", "5"),
        ("!!str 5", "5"),
        ("!!int '5'", 5),
        (".nan", ".nan"),
    ],
)
def test_scalars_follow_yaml_1_2(written, expected):
    assert repr(parse_yaml(f"a: {written}", "f")["a"]) == repr(expected)


def test_merge_keys_give_way_to_own_keys_and_to_earlier_ones():
    document = parse_yaml("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc:\n  x: 3\n  <<: [*a, *b]\n", "f")
    assert document["c"] == {"x": 3, "y": 1, "z": 2}
    assert document["c"].lines == {"x": 4, "y": 1, "z": 2}


def test_json_is_read_as_json_writers_write_it():
    value = {"a": ["😀", "\\ud83d\\ude00", "é/"], "b": {"c": None}}
    assert parse_yaml(json.dumps(value, indent="\t"), "f") == value
    assert parse_yaml(json.dumps(value, separators=(",", ":")), "f") == value


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a:\n  schedule: */5 * * * *\n", 2, 'Quote it: "*/5 * * * *"'),
        ("a:\n  schedule: * * * * 1,2  # often\n", 2, 'Quote it: "* * * * 1,2"'),
        ("a: {schedule: */5 * * * *, sql: x}\n", 1, 'Quote it: "*/5 * * * *"'),
        ("a:\n  schedule: @daily\n", 2, 'Quote it: "@daily"'),
        ("handlers:\n  *: {}\n", 2, 'Quote it: "*"'),
        ("a:\n\tb: 1\n", 2, "tabs"),
        ("```yaml\na: 1\n```\n", 1, "Markdown"),
        ("a:\n  b:\xa0c\n  d: 1\n", 3, "U+00A0"),
        ("a: `date`\n", 1, "cannot start with `"),
        ('a: 1\nb: "open\nc: 2\n', 2, "never closed"),
        ('a: "C:\\data"\n', 1, "backslash"),
        ("a: 1\nsql: SELECT 'a: b'\n", 2, "Quote a value that holds a colon"),
        ("a: 1\nb:2\nc: 3\n", 2, "space after the colon"),
        ("a: [1,\n  2\nb: 3\n", 3, "opens on line 1"),
        ("a: 1\nb: 2\na: 3\n", 3, '"a" is repeated: it is also on line 1'),
        ("a: *b\n", 1, "no complete &b"),
        ("a: &a [*a]\n", 1, "no complete &a"),
        ("a: !ruby/object:Foo {}\n", 1, "is not supported"),
        ("a: {{ value }}\n", 1, "a key must be text"),
        ("a: 1\n---\nb: 2\n", 3, "second YAML document"),
        ("a: é\nb: \x1b[0m\n", 2, "control character"),
        ("a: " + "[" * 200 + "]" * 200, 1, "nested more than 100"),
        ("a: " + "[" * 100_000, 1, "nest"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_syntax_errors_give_the_line_and_the_remedy(text, line, words):
    found_line, said = refusal(text)
    assert found_line == line
    assert words in said


def test_a_python_tag_builds_no_object():
    assert parse_yaml("a: !!python/object/apply:os.getpid []", "f") == {"a": []}


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}, {0}]", "{{a: {0}, b: {0}, c: {{<<: {0}}}}}"])
def test_aliases_that_expand_without_bound_are_refused(level):
    text = "l0: &l0 {x: y}\n" + "".join(f"l{n + 1}: &l{n + 1} {level.format(f'*l{n}')}\n" for n in range(40))
    assert "more than 64 MiB" in refusal(text)[1]


def test_aliases_cannot_nest_past_the_limit():
    text = "l0: &l0 x\n" + "".join(f"l{n + 1}: &l{n + 1} [*l{n}]\n" for n in range(2000))
    assert "nested more than 100" in refusal(text)[1]


def test_a_file_past_the_limit_is_refused(tmp_path):
    path = tmp_path / "large.yml"
    with path.open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ConfigError, match="larger than 64 MiB"):
        read_text(path)


def test_another_encoding_is_refused_with_its_line(tmp_path):
    path = tmp_path / "latin.yml"
    path.write_bytes("a: 1\nb: café\n".encode("latin-1"))
    with pytest.raises(ConfigError, match=r"latin\.yml:2: the file is not UTF-8"):
        read_text(path)


texts = st.text() | st.text(" \t\n\r:#-?'\"\\*&!|>%@,[]{}<=~.ay1é\x85\u2028\ufeff")
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=300)
@given(st.dictionaries(texts, values, max_size=3))
@example({"<<": {"no": "12:30"}, "k" * 2000: [{"é" * 600: 1}], "sql": "a\n\n\tb\n# c\n---\n", "n": "1e3"})
@example({"long": ["x" * 60, "two\nlines", {"a": "b" * 60, "c": ["d" * 120]}, ["e" * 120]]})
def test_what_is_dumped_reads_back_the_same_also_as_yaml_1_1(document):
    text = dump(document)
    assert jsontext.dumps(parse_yaml(text, "f")) == jsontext.dumps(document)
    assert yaml.load(text, yaml.CSafeLoader) == document
    assert "\x1b" not in text


def test_numbers_are_dumped_with_all_their_digits():
    numbers = jsontext.loads(f"[1.50, 0.00000001, 1e400, -0.10, {'9' * 5000}]")
    assert repr(parse_yaml(dump({"a": numbers}), "f")["a"]) == repr(numbers)


def test_sql_of_several_lines_is_dumped_as_a_block():
    assert dump({"sql": "SELECT 1;\n\n  SELECT 2;\n"}) == "sql: |\n  SELECT 1;\n\n    SELECT 2;\n"
