"""What providers share to fit a request to a model."""

import jsonschema
import pytest

from seamline import File, ModelError
from seamline_http import file_as_text, fit_schema, nearest_effort, refuses

NUMBER, TEXT = {"type": "integer"}, {"type": "string"}


def having(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def keywords(schema):
    if isinstance(schema, dict):
        return set(schema).union(*map(keywords, schema.values()))
    return set().union(*map(keywords, schema)) if isinstance(schema, list) else set()


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (having(at={"type": "array", "prefixItems": [NUMBER] * 2, "maxItems": 2}), {"at": [1, 2]}, {"at": ["a", 2]}),
        (having(at={"type": "array", "items": [NUMBER, TEXT], "additionalItems": False}), {"at": [1, "a"]}, {"at": 1}),
        (having(at={"type": "array", "prefixItems": [NUMBER]}), {"at": [1, None]}, {}),
        (having(name={**TEXT, "pattern": r"^\p{L}+$"}), {"name": "Zoë"}, {"name": 1}),
        ({"anyOf": [having(id=NUMBER, kind=TEXT), having(id=TEXT)]}, {"id": "a"}, {"kind": "a"}),
        (
            {"allOf": [having(a=NUMBER), {"$ref": "#/$defs/b"}], "$defs": {"b": having(b=TEXT)}},
            {"a": 1, "b": ""},
            {"a": 1},
        ),
        ({"$ref": "#/$defs/a", "$defs": {"a": {**having(a=NUMBER), "$ref": "#"}}}, None, None),
    ],
)
def test_a_fitted_schema_is_plain_and_allows_what_the_original_did(schema, good, bad):
    fitted = fit_schema(schema)
    assert fitted["type"] == "object" and not fitted.keys() & {"anyOf", "allOf", "oneOf", "$ref"}
    assert not keywords(fitted) & {"prefixItems", "pattern"}
    if good:
        validator = jsonschema.Draft202012Validator(fitted)
        assert validator.is_valid(good) and not validator.is_valid(bad)


def test_properties_that_are_named_like_keywords_and_portable_patterns_stay():
    schema = having(pattern={**TEXT, "pattern": r"^\d+$"}, prefixItems=TEXT, anyOf=TEXT)
    assert fit_schema(schema) == schema


@pytest.mark.parametrize(
    ("wanted", "offered", "nearest"),
    [
        ("none", ("low", "high"), "low"),
        ("minimal", ("none", "high", "max"), "high"),
        ("medium", ("low", "high"), "high"),
        ("max", ("low", "xhigh"), "xhigh"),
        ("low", ("none",), None),
    ],
)
def test_the_nearest_effort(wanted, offered, nearest):
    assert nearest_effort(wanted, offered) == nearest


@pytest.mark.parametrize(
    ("said", "is_refusal"),
    [
        ("Unsupported parameter: 'seed' is not supported with this model", True),
        ('Unknown name "seed": Cannot find field', True),
        ("Invalid 'seed': integer below minimum value", False),
        ("Unsupported parameter: 'random_seed'", False),
    ],
)
def test_a_refusal_names_its_field(said, is_refusal):
    assert refuses(ModelError(f"http://seed.example answered 400: {said}."), "seed") is is_refusal


def test_a_file_stands_as_its_text_or_as_a_note():
    assert "\nZoë;5 €\n" in file_as_text(File.from_bytes("Zoë;5 €".encode(), "text/csv", "a.csv"))
    assert "left out" in file_as_text(File.from_bytes(b"%PDF-1.4", "application/pdf", "a.pdf"))
