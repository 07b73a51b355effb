"""Checks JSON output against packaging/schemas.

The schemas are open, so that a user's copy accepts the reports of a later release. They would
therefore never notice falling behind, and validate() also demands that they describe every field.
"""

import functools
import json
import re
import warnings

import jsonschema

import harness

DIRECTORY = harness.ROOT / "packaging" / "schemas"


@functools.cache
def load(file):
    return json.loads((DIRECTORY / file).read_text())


def validator(file):
    """References are relative to the file, as they are for a user."""
    schema = load(file)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Debian 12 lacks the successor
        resolver = jsonschema.RefResolver((DIRECTORY / file).as_uri(), schema)
        return jsonschema.validators.validator_for(schema)(schema, resolver=resolver)


def parts(file, schema):
    """Yields a schema and all that it includes, each with its file."""
    if not isinstance(schema, dict):
        return
    yield file, schema
    if "$ref" in schema:
        other, _, pointer = schema["$ref"].partition("#")
        other = other or file
        yield from parts(other, functools.reduce(dict.__getitem__, pointer.split("/")[1:],
                                                 load(other)))
    for keyword in ("allOf", "anyOf", "oneOf"):
        for branch in schema.get(keyword, []):
            yield from parts(file, branch)
    for keyword in ("then", "else"):
        yield from parts(file, schema.get(keyword))


def of_member(schema, key):
    """What a schema says of an object's field, or of an array's item if `key` is a number."""
    if isinstance(key, int):
        prefix = schema.get("prefixItems", [])
        return prefix[key] if key < len(prefix) else schema.get("items")
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def undescribed(value, schemas, path="$"):
    """Yields the path of each part of `value` that none of `schemas`, with their files, covers."""
    if not isinstance(value, (dict, list)):
        return
    schemas = [part for file, schema in schemas for part in parts(file, schema)]
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        found = [(file, inner) for file, schema in schemas if (inner := of_member(schema, key))]
        yield from undescribed(member, found, f"{path}.{key}") if found else [f"{path}.{key}"]


def file_of(report):
    match = re.fullmatch(r"plumber\.([a-z_-]+)/1", report["schema"])
    assert match, f"not the name of a schema: {report['schema']!r}"
    return f"{match[1]}.schema.json"


def violations(report):
    """What a user's validator would say."""
    return [f"{'.'.join(['$', *map(str, error.absolute_path)])}: {error.message[:300]}"
            for error in validator(file_of(report)).iter_errors(report)]


def validate(report):
    """Fails unless the schema that `report` names accepts and describes it. Returns `report`."""
    file = file_of(report)
    problems = violations(report)
    problems += [f"{path} is not described" for path in undescribed(report, [(file, load(file))])]
    if problems:
        raise AssertionError("\n".join([f"{file} does not fit:", *problems[:20]]))
    return report
