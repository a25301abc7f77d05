"""Prints a C++ header for part of HIP, made from AMD's Python bindings.

No package of HIP's headers installs without the rest of ROCm. AMD generates these bindings from
them: signatures come from the Cython declarations, and values and layouts from the compiled module.

Each argument is a function, a constant, a type, or `struct.field`, whose offset is then
`struct_field`.
"""

import ctypes
import functools
import re
import sys
from pathlib import Path

from rocm.bindings import hip

FOLDER = Path(hip.__file__).parent
DECLARATIONS = (FOLDER / "cyhip.pxd").read_text() + (FOLDER / "cyhiprtc.pxd").read_text()
BUILT_IN = {
    "char",
    "const",
    "float",
    "int",
    "long",
    "short",
    "size_t",
    "unsigned",
    "void",
}


def find(pattern: str) -> re.Match[str] | None:
    return re.search(rf"^ *{pattern}", DECLARATIONS, re.MULTILINE)


def size(struct: str) -> int:
    return int(getattr(hip, struct)().c_sizeof())


def offset(struct: str, fields: list[str]) -> int:
    """The first byte whose change AMD's compiled accessor notices."""
    memory = (ctypes.c_uint8 * size(struct))()
    view = getattr(hip, struct).fromObj(ctypes.addressof(memory))

    def read() -> object:
        value = functools.reduce(getattr, fields, view)
        return value if isinstance(value, (bytes, str)) else int(value)

    zero = read()
    for index in range(len(memory)):
        memory[index] = 1
        if read() != zero:
            return index
        memory[index] = 0
    raise SystemExit(f"no byte of {struct} changes {fields}")


def declare_types(text: str) -> None:
    for word in re.findall(r"\w+", text):
        if word not in BUILT_IN:
            declare(word)


@functools.cache
def declare(name: str) -> None:
    # The bindings give a versioned symbol its plain name.
    bound = re.search(rf'&_(\w+)__funptr,"{name}"', (FOLDER / "cyhip.pyx").read_text())
    if "." in name:
        struct, *fields = name.split(".")
        print(f"constexpr long {name.replace('.', '_')} = {offset(struct, fields)};")
    elif found := find(rf"cdef (\w+) {bound[1] if bound else name}\((.*)\)"):
        types = re.sub(r"\w+(?=,|$)", "", found[2])
        declare_types(f"{found[1]} {types}")
        print(f"{found[1]} {name}({types});")
    elif found := find(rf"ctypedef ([\w *]+) {name}$"):
        if found[1] in ("enum", "struct"):
            declare_tagged(found[1], name)
        else:
            declare_types(found[1])
            print(f"using {name} = {found[1]};")
    elif found := find(rf"c(?:type)?def (enum|struct) {name}\b"):
        declare_tagged(found[1], name)
    elif find(rf"cdef int {name}$"):
        print(f"constexpr long {name} = {getattr(hip, name)};")
    elif found := find(rf"c(?:type)?def enum (\w+):\n(?: +\w+\n)*? +{name}$"):
        print(f"constexpr long {name} = {getattr(hip, found[1])[name].value};")
    else:
        raise SystemExit(f"AMD declares no {name}")


def declare_tagged(kind: str, name: str) -> None:
    if kind == "enum":
        print(f"enum {name} {{}};")
    elif find(rf"cdef struct {name}:\n +pass"):
        print(f"struct {name};")
    else:
        print(f"struct {name} {{ char bytes[{size(name)}]; }};")


for argument in sys.argv[1:]:
    declare(argument)
