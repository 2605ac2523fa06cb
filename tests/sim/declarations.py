"""Reads the function prototypes in `include/`, for the build and for `hip.py`."""

import re
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Parameter(NamedTuple):
    type: str
    name: str


class Function(NamedTuple):
    name: str
    result: str
    parameters: list[Parameter]


def read_header(name: str) -> list[Function]:
    text = re.sub(r"//.*|#.*", "", (HERE / "include" / name).read_text())
    functions: dict[str, Function] = {}
    for statement in text.partition('extern "C" {')[2].split(";"):
        statement = " ".join(statement.split())
        if alias := re.fullmatch(r"decltype\((\w+)\) (\w+)", statement):
            functions[alias[2]] = functions[alias[1]]._replace(name=alias[2])
        elif match := re.fullmatch(r"(.+) (\w+)\((.*)\)", statement):
            items = [item.strip() for item in match[3].split(",") if item]
            parameters = [Parameter(*item.rsplit(" ", 1)) for item in items]
            functions[match[2]] = Function(match[2], match[1], parameters)
    return list(functions.values())


def read_symbols(name: str) -> list[str]:
    return re.sub(r"#.*", "", (HERE / "symbols" / name).read_text()).split()
